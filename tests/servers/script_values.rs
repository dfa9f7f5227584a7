//! A script's values on their way to the server and back, and its agreement with pgbench.

use crate::common::*;
use crate::lab::{Server, installed};

const ONE_CLIENT: &str = "store.existing = true
variables = { scale = 1, name = \"O'Neil \\\\ ; DROP TABLE t; --\" }
load = { clients = 1, warmup = '0s', duration = '100ms', trials = 1, deadline = '10s' }
operation.it.script = 'it.sql'
strategy.as-written = {}";

fn run(script: &str, server: &Server, flags: &str) {
    let workspace = Workspace::with(ONE_CLIENT);
    workspace.write("it.sql", script);
    let ran = workspace.run(&format!(
        "run w.toml --yes --json {} {flags}",
        server.flags()
    ));
    assert_eq!(ran.exits(0).json()["cells"][0]["outcomes"]["failed"], 0);
}

fn pgbench(arguments: &str, server: &Server, workspace: &Workspace) -> Ran {
    let program = installed("postgres")[0]
        .canonicalize()
        .unwrap()
        .with_file_name("pgbench");
    let mut command = workspace.command_of(
        program.to_str().unwrap(),
        &format!("{arguments} {}", server.url()),
    );
    Running::start(&mut command).finish().exits(0)
}

#[test]
fn values_come_back_unchanged_whether_bound_or_sent_as_text() {
    for server in Server::shared_sql() {
        let is_mysql = server.system() == "mysql";
        let (moment, bytes) = if is_mysql {
            ("DATETIME(6)", "BLOB")
        } else {
            ("TIMESTAMPTZ", "BYTEA")
        };
        let raw = if is_mysql { "X'00ff'" } else { "'\\x00ff'" };
        server.sql(&format!(
            "CREATE TABLE t (id SMALLINT PRIMARY KEY, price NUMERIC(30,2), tiny NUMERIC(12,8), big BIGINT, rate DOUBLE PRECISION, \
             paid BOOLEAN, code VARCHAR(9), note TEXT, seen {moment}, raw {bytes}, nothing INT);
             INSERT INTO t VALUES (1, 12345678901234567890.10, -0.00000120, 9007199254740993, 0.1, true, '7', '', \
             '2026-01-02 03:04:05.678', {raw}, NULL)"
        ));
        let script = r"\set one 1
            \set seven 7
            SELECT price, tiny, big, rate, paid, nothing FROM t WHERE id = :one AND code = :'seven' LIMIT :one \gset
            SELECT seen, raw FROM t WHERE id = :one \gset old_
            DELETE FROM t WHERE id = 2;
            INSERT INTO t VALUES (:one + :one, :price, :tiny, :big - :one + :one, :rate, :paid, ':seven', :name, :old_seen, :old_raw, :nothing);
            \assert :ROW_COUNT = 1 AND :nothing IS NULL AND :paid
            SELECT note FROM t WHERE id = 2 \gset
            \assert :note = :name
            SELECT note FROM t WHERE id = 3 \aset
            \assert :ROW_COUNT = 0";
        for prepared in [true, false] {
            run(script, &server, &format!("--set store.prepared={prepared}"));
            let copies = "SELECT CONCAT(count(*), '') FROM t GROUP BY price, tiny, big, rate, paid, code, seen, raw, nothing";
            assert_eq!(server.sql(copies), ["2"]);
            server.sql("DELETE FROM t WHERE id = 2");
        }
    }
}

#[test]
fn pgbench_and_lockbench_write_the_same_rows() {
    let expressions = "7 / -2; -7 % 3; 1 << 62 >> 3; 5 # 3 | 8 & 12; ~5 + 1; 2 + 3 * 4 - -1; 1e3 / 7; int(2.5) + int(3.5); \
        pow(2, 0.5); ln(10) * exp(1) / sqrt(pi()); least(3, 2.5); greatest(-1, -2); abs(-0.25); mod(:n, 5); \
        hash(:n, 1); hash_murmur2(-1, :n); hash_fnv1a(:n, -7); permute(:n, 1000, 5); permute(-3, 17, :n); \
        permute(5, 1099511627776, 1); case when :n > 50 then 1 when not :n < 0 and :n <> 3 then 2 else 3 end; \
        case when null is not null or 1 >= 1.0 then 1 end; :price * 3; :price - 0.01; :p_count + :m";
    let mut script = r"SELECT 42 AS n, 100.10::numeric(12,2) AS price \gset
        SELECT count(*) FROM generate_series(1, :n) \gset p_
        SELECT 1 AS m \; SELECT g AS m FROM generate_series(2, 5) g \aset
        /* a comment; */ INSERT INTO t SELECT -1, $f$ a; $f$ || (ARRAY[1, 2, 3])[2:3]::text || ('4'::int + :n)
          WHERE '42'::varchar = :n AND now() > now() - :n * interval '1 s' RETURNING place AS first \gset"
        .to_owned();
    for (place, expression) in expressions.split("; ").enumerate() {
        script +=
            &format!("\n\\set x {expression}\nINSERT INTO t VALUES ({place} + :first + 1, :x);");
    }
    let (server, workspace) = (Server::shared("postgres"), Workspace::new());
    let rows = "SELECT DISTINCT place || ' ' || value FROM t ORDER BY 1";
    server.sql("CREATE TABLE t (place INT, value TEXT)");
    run(&script, &server, "");
    let ours = server.sql(rows);
    server.sql("TRUNCATE t");
    // Only its simple mode takes `\;`, and only its prepared mode a number for a text.
    workspace.write("it.sql", script.replace("'42'::varchar = :n AND", ""));
    pgbench("-n -t 1 -f it.sql", &server, &workspace);
    assert_eq!((ours.len(), ours), (26, server.sql(rows)));
}

#[test]
fn pgbenchs_own_scripts_run_unchanged() {
    let (server, workspace) = (Server::shared("postgres"), Workspace::new());
    pgbench("-i -q", &server, &workspace);
    for name in ["tpcb-like", "simple-update", "select-only"] {
        run(
            &pgbench(&format!("--show-script {name}"), &server, &workspace).stderr,
            &server,
            "",
        );
    }
    let agree = "SELECT (sum(abalance) = (SELECT sum(delta) FROM pgbench_history))::text FROM pgbench_accounts";
    assert_eq!(server.sql(agree), ["true"]);
}

#[test]
fn strings_truths_and_whole_floats_mean_what_they_do_in_pgbench() {
    for server in Server::shared_sql() {
        server.sql(
            "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(30), flag CHAR(1), active BOOLEAN);
             INSERT INTO t VALUES (49, 'user_7 at 10:30, urn:id', 'N', true)",
        );
        // Only an integer has that type, and can use the key.
        let is_whole = match server.system() {
            "postgres" => "pg_typeof(:k) = 'int4'::regtype",
            _ => "true",
        };
        let script = format!(
            r"\set u 7
            \set k pow(:u, 2)
            SELECT flag, active FROM t WHERE id = :k AND {is_whole} AND name = 'user_:u at 10:30, urn:id' \gset
            \if :flag OR NOT :active IS TRUE
              \assert false
            \endif
            UPDATE t SET flag = 'N' WHERE id = :k AND 'k_:key' <> CONCAT('k_:', 'key');
            \assert :ROW_COUNT = 1"
        );
        for prepared in [true, false] {
            run(
                &script,
                &server,
                &format!("--set store.prepared={prepared}"),
            );
        }
    }
}
