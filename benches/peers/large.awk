# Prints a dump of 300 tables and a million rows, for PostgreSQL and MySQL alike. As in an ORM's
# schema, most tables refer to the users, and their keys cascade.

function fill(table, columns, count, rest,    row) {
    for (row = 1; row <= count; row++) {
        if (row % 1000 == 1) printf "INSERT INTO %s (%s) VALUES ", table, columns
        printf "(%d, %s)%s", row, rest == "" ? row : rest, row % 1000 == 0 || row == count ? ";\n" : ", "
    }
}

BEGIN {
    user = "user_id BIGINT NOT NULL, FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE ON UPDATE CASCADE"
    print "CREATE TABLE users (id BIGINT PRIMARY KEY, name VARCHAR(40) NOT NULL);"
    fill("users", "id, name", 100000, "'a user'")
    print "CREATE TABLE products (id BIGINT PRIMARY KEY, stock INT NOT NULL);"
    fill("products", "id, stock", 100000, 50)
    print "CREATE TABLE orders (id SERIAL PRIMARY KEY, product_id BIGINT NOT NULL, " user ", FOREIGN KEY (product_id) REFERENCES products (id));"
    fill("orders", "user_id, product_id", 100000)
    for (table = 1; table <= 297; table++) {
        print "CREATE TABLE notes_" table " (id BIGINT PRIMARY KEY, " user ");"
        fill("notes_" table, "id, user_id", 2357)
    }
}
