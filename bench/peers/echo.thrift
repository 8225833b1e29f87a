namespace rs echo

struct Line {
    1: required i64 product,
    2: required string sku,
    3: required i32 quantity,
    4: required double price,
    5: required bool gift,
}

struct Order {
    1: required i64 id,
    2: required string customer,
    3: required list<Line> lines,
}

service Echo {
    string text(1: string value),
    binary blob(1: binary value),
    Order order(1: Order value),
}
