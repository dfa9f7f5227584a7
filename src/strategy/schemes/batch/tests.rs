use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::future::join_all;

use super::*;
use crate::model::MILLISECOND;

/// One row, for which a read and a write each take a millisecond.
#[derive(Default)]
struct Row {
    record: Cell<Record>,
    /// The number of members of each write.
    writes: RefCell<Vec<usize>>,
    loses_replies: bool,
}

struct SlowStore(Rc<Row>, Clock);

#[async_trait(?Send)]
impl Store for SlowStore {
    async fn read(
        &mut self,
        _: Request<'_>,
        _: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<Read, Failure> {
        self.1.sleep(MILLISECOND).await;
        records.push(self.0.record.get());
        Ok(Read::Records)
    }

    async fn write(
        &mut self,
        request: Request<'_>,
        writes: &[Record],
    ) -> Result<Decision, Failure> {
        self.1.sleep(MILLISECOND).await;
        self.0.record.set(writes[0]);
        self.0.writes.borrow_mut().push(request.operations.len());
        if self.0.loses_replies {
            return Err(Failure::Unknown("no reply".into()));
        }
        Ok(Decision::Committed)
    }
}

/// Debits of these amounts and deadlines arrive at once, at a stock of 100, and work for 5 ms.
/// Returns each one's result, and when it came in milliseconds.
async fn sell(
    row: &Rc<Row>,
    size: u32,
    orders: &[(i64, u64)],
) -> Vec<(Result<Decision, Failure>, u64)> {
    let clock = Clock::paused();
    let queues = Arc::new(Queues::new());
    row.record.set(Record {
        value: 100,
        version: 0,
    });
    let order = async |&(amount, deadline): &(i64, u64)| {
        let mut client = BatchStore {
            store: Box::new(SlowStore(row.clone(), clock.clone())),
            options: Batch {
                size,
                ..Batch::default()
            },
            locks_rows: true,
            queues: queues.clone(),
            clock: clock.clone(),
            part: Part::Alone,
        };
        let operation = Operation::new(Kind::Debit, amount, &[0]);
        let attempt = async {
            let request = Request::new(&operation, &[RowId(0)]);
            client
                .read(request, deadline * MILLISECOND, &mut Vec::new())
                .await?;
            clock.sleep(5 * MILLISECOND).await;
            client.write(request, &[]).await
        };
        (attempt.await, clock.now() / MILLISECOND)
    };
    join_all(orders.iter().map(order)).await
}

const SOLD: Result<Decision, Failure> = Ok(Decision::Committed);

#[tokio::test(flavor = "local", start_paused = true)]
async fn members_are_served_in_order_of_arrival_and_told_after_the_commit() {
    let row = Rc::default();
    let results = sell(&row, 64, &[(80, 99), (30, 99), (20, 99)]).await;
    assert_eq!(results, [(SOLD, 7), (Ok(Decision::Rejected), 7), (SOLD, 7)]);
    assert_eq!(
        row.record.get(),
        Record {
            value: 0,
            version: 2
        }
    );
    assert_eq!(*row.writes.borrow(), [2]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_lone_operation_does_not_wait() {
    assert_eq!(sell(&Rc::default(), 64, &[(1, 99)]).await, [(SOLD, 7)]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_full_batch_leaves_the_rest_to_the_next_and_the_late_out() {
    let row = Rc::default();
    let results = sell(&row, 2, &[(1, 99), (1, 99), (1, 3), (1, 99)]).await;
    assert_eq!(
        results,
        [
            (SOLD, 7),
            (SOLD, 7),
            (Err(Failure::TimedOut), 3),
            (SOLD, 14)
        ]
    );
    assert_eq!(*row.writes.borrow(), [2, 1]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_lost_commit_leaves_every_member_unknown() {
    let row = Rc::new(Row {
        loses_replies: true,
        ..Row::default()
    });
    for (result, _) in sell(&row, 64, &[(80, 99), (30, 99), (20, 99)]).await {
        assert!(matches!(result, Err(Failure::Unknown(_))));
    }
}
