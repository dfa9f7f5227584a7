//! The audit must be able to fail for `split` and `batch`. Each is run here with one fault.

use std::sync::Arc;

use async_trait::async_trait;
use lockbench::unstable::*;

use crate::lab::{Server, block_on};

const SALE: &str = "
store.kind = 'postgres'
keys = { count = 1, initial = 100 }
operation.order = { kind = 'debit', amount = 3, work = '5ms' }
load = { clients = 8, rate = 5000, arrivals = 'even', deadline = '1m', warmup = '0s', duration = '20ms' }
";

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    /// It reads without a lock.
    Unlocked,
    /// It sees no stock when it reads all slots, and so rejects once its own slot is short.
    IgnoresOtherSlots,
    /// Of a write for several operations, it stores only one's share.
    WritesOneMember,
}

struct Broken(Arc<dyn Scheme>, Flaw);

impl Scheme for Broken {
    fn access(&self) -> Access {
        if self.1 == Flaw::Unlocked {
            Access::UNGUARDED
        } else {
            self.0.access()
        }
    }

    fn exclusion(&self) -> Exclusion {
        self.0.exclusion()
    }

    fn role(&self, workload: &Workload) -> Role {
        self.0.role(workload)
    }

    fn caveat(&self) -> Option<String> {
        None
    }

    fn layout(&self, workload: &Workload) -> Layout {
        self.0.layout(workload)
    }

    fn wrap(&self, store: Box<dyn Store>, group: &ClientGroup, client: u32) -> Box<dyn Store> {
        self.0
            .wrap(Box::new(BrokenStore(store, self.1)), group, client)
    }
}

struct BrokenStore(Box<dyn Store>, Flaw);

#[async_trait(?Send)]
impl Store for BrokenStore {
    async fn read(
        &mut self,
        request: Request<'_>,
        deadline: u64,
        records: &mut Vec<Record>,
    ) -> Result<Read, Failure> {
        let read = self.0.read(request, deadline, records).await?;
        if self.1 == Flaw::IgnoresOtherSlots && records.len() > 1 {
            records.fill(Record::default());
        }
        Ok(read)
    }

    async fn write(
        &mut self,
        request: Request<'_>,
        writes: &[Record],
    ) -> Result<Decision, Failure> {
        let mut writes = writes.to_vec();
        if self.1 == Flaw::WritesOneMember {
            writes[0].value +=
                request.operations[0].items[0].amount * (request.operations.len() as i64 - 1);
        }
        self.0.write(request, &writes).await
    }

    async fn finish(&mut self) {
        self.0.finish().await;
    }
}

async fn audit_of(name: &str, flaw: Flaw, number: u64, server: &Server) -> Audit {
    let workload = Source::new("sale", &format!("seed = 1{SALE}[strategy.{name}]"))
        .load()
        .unwrap();
    let mut strategy = StrategyConfig::all(workload).unwrap().remove(0);
    let Subject::Composed(scheme) = strategy.subject else {
        unreachable!()
    };
    strategy.subject = Subject::Composed(Arc::new(Broken(scheme, flaw)));
    let names = Namespace {
        run: "broken".into(),
        number,
    };
    let setup = Arc::new(strategy.setup(names, 1, |_| server.endpoint.clone()));
    strategy.store.load(&setup).await.unwrap();

    let checkers = strategy.start(&setup, &Default::default()).await.unwrap();
    let state = Arc::new(TrialState::new(
        strategy.workload.clone(),
        strategy.spec(),
        0,
    ));
    let clock = Clock::new(tokio::time::Instant::now()).unwrap();
    let group = ClientGroup::new(setup.clone(), clock.clone(), (0..8).collect());
    let clients = strategy.open(&group).await.unwrap();
    state.open(clock.now());
    work(state.clone(), clock, Partition::WHOLE, clients).await;
    group.leave().await;

    checkers[0].check(&state.ledger, None).await.unwrap()
}

#[test]
fn the_audit_passes_each_remedy_and_catches_each_broken_one() {
    type Count = fn(&Audit) -> u64;
    let cases: [(&str, Flaw, Count); 5] = [
        ("split", Flaw::None, |audit| audit.acknowledged_writes),
        ("batch", Flaw::None, |audit| audit.acknowledged_writes),
        ("split", Flaw::Unlocked, |audit| audit.lost_updates),
        ("split", Flaw::IgnoresOtherSlots, |audit| {
            audit.wrongly_rejected
        }),
        ("batch", Flaw::WritesOneMember, |audit| audit.oversold),
    ];
    let server = Server::start("postgres");
    for (number, (name, flaw, count)) in (1..).zip(cases) {
        let audit = block_on(audit_of(name, flaw, number, &server));
        let expected = if flaw == Flaw::None {
            "valid"
        } else {
            "violated"
        };
        assert!(
            audit.status.name() == expected && count(&audit) > 0,
            "{name}: {audit:?}"
        );
    }
}
