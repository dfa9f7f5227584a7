//! Runs two actors under one schedule. Each stops at its gate before a step, until it is let go.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::actor::{Actor, Call, Ending, Intent, Refusal, Reply};
use crate::backend::sessions::{SessionWatcher, Waiter};
use crate::model::{Error, Outcome};

/// An operation that backs off more often than this gives up.
pub const MOST_RETRIES: u32 = 30;
const LONGEST_STEP: Duration = Duration::from_secs(20);
/// How long to wait before asking the server whether a statement is blocked. A wrong value only costs time.
const FIRST_LOOK: Duration = Duration::from_millis(1);
const LAST_LOOK: Duration = Duration::from_millis(50);
/// An actor that is silent for this long may wait for a lock that no server shows, so the other goes on.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);
/// The same for a statement that its server does not show as waiting. It is most likely just slow.
const LONGEST_STATEMENT: Duration = Duration::from_secs(10);

/// The order in which two clients, 0 and 1, go. A turn is one step, with any before it that no other
/// session can notice.
#[derive(Debug, Clone, PartialEq)]
pub struct Schedule {
    pub plan: Vec<Order>,
    /// After the plan this client goes on for as long as it can, and then the other.
    pub then: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Order {
    /// It takes that many turns, or fewer if it has to wait.
    Go { client: usize, turns: usize },
    /// Its connections are lost.
    CutOff { client: usize },
    /// Its call is prepared, and never made.
    Skip { client: usize },
}

impl Schedule {
    pub fn serial(first: usize) -> Self {
        Self::alternating(first, &[])
    }

    /// The clients take those numbers of turns, one after the other.
    pub fn alternating(first: usize, turns: &[usize]) -> Self {
        let order = |(place, &turns): (usize, &usize)| Order::Go {
            client: (first + place) % 2,
            turns,
        };
        Self {
            plan: turns.iter().enumerate().map(order).collect(),
            then: (first + turns.len()) % 2,
        }
    }
}

/// A step that was sent.
#[derive(Clone, derive_more::Deref)]
pub struct Sent {
    #[deref]
    pub intent: Intent,
    pub reply: Reply,
    pub client: usize,
    /// Which of its client's turns it was part of, from 1.
    pub turn: usize,
    /// How often its operation had started again before it.
    pub attempt: u32,
    pub waited: bool,
}

pub struct Trace {
    pub steps: Vec<Sent>,
    pub endings: [Ending; 2],
}

impl Trace {
    pub fn of(&self, client: usize) -> impl DoubleEndedIterator<Item = &Sent> + Clone {
        self.steps.iter().filter(move |step| step.client == client)
    }

    /// The steps of its last attempt, without those that polled in vain.
    pub fn last_attempt(&self, client: usize) -> Vec<&Sent> {
        let last = self.of(client).next_back().map(|step| step.attempt);
        let counts =
            |step: &&Sent| Some(step.attempt) == last && step.reply.refusal != Some(Refusal::Busy);
        self.of(client).filter(counts).collect()
    }

    pub fn is_committed(&self, client: usize) -> bool {
        self.endings[client].outcome == Outcome::Committed
    }

    /// The steps until both clients wait; none if they never do.
    pub fn up_to_deadlock(&self) -> &[Sent] {
        let is_victim = |step: &Sent| step.reply.refusal == Some(Refusal::Deadlock);
        let Some(victim) = self.steps.iter().position(is_victim) else {
            return &[];
        };
        let is_rivals = |step: &&Sent| step.client != self.steps[victim].client;
        let waits = |step: &Sent| step.waited || step.reply.refusal.is_some();
        if self.steps[..victim]
            .iter()
            .rfind(is_rivals)
            .is_some_and(waits)
        {
            return &self.steps[..=victim];
        }
        // The victim waited first, and a later step of its rival closed the cycle.
        let later = Vec::from_iter(self.steps[victim + 1..].iter().take_while(is_rivals));
        let closing = later.iter().position(|step| waits(step));
        &self.steps[..=victim + closing.map_or(later.len(), |place| place + 1)]
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Status {
    #[default]
    Running,
    Ready,
    /// It has backed off, so the other goes first if it can.
    Yielding,
    Ended,
}

#[derive(Default)]
struct Lane {
    status: Status,
    sessions: Vec<u64>,
    /// The place of its latest step among all.
    latest: Option<usize>,
    awaits_answer: bool,
    turns: usize,
    retries: u32,
    attempt: u32,
    has_backed_off: bool,
    /// Whether its next step belongs to the same turn.
    goes_on: bool,
    is_cut_off: bool,
    /// Whether its statement is being cancelled to end a deadlock.
    is_victim: bool,
}

#[derive(Default)]
struct Board {
    lanes: [Lane; 2],
    steps: Vec<Sent>,
}

impl Board {
    fn latest(&self, client: usize) -> Option<&Sent> {
        Some(&self.steps[self.lanes[client].latest?])
    }

    fn is_polling(&self, client: usize) -> bool {
        self.latest(client)
            .is_some_and(|step| step.reply.refusal == Some(Refusal::Busy))
    }

    /// Whether the rival could hold what `client` waits for. One that has sent nothing holds nothing
    /// on a server, so a serial order stays serial however slow a step is.
    fn may_be_blocked(&self, client: usize) -> bool {
        let rival = &self.lanes[1 - client];
        rival.status != Status::Ended
            && (rival.latest.is_some() || !self.lanes[client].awaits_answer)
    }

    /// How long `client` may be silent before it is taken to wait for its rival.
    fn patience(&self, client: usize) -> Duration {
        let lane = &self.lanes[client];
        let is_on_server = lane.awaits_answer && !lane.sessions.is_empty();
        match self.latest(client) {
            Some(step) if is_on_server && !step.effects.takes_named_lock => LONGEST_STATEMENT,
            _ => LONGEST_SILENCE,
        }
    }

    fn running(&self) -> Vec<usize> {
        (0..2)
            .filter(|client| self.lanes[*client].status == Status::Running)
            .collect()
    }
}

pub struct CutOff;

/// One actor's side of the stepper.
#[derive(Clone)]
pub struct Gate {
    board: Rc<watch::Sender<Board>>,
    client: usize,
}

impl Gate {
    fn update<T>(&self, change: impl FnOnce(&mut Lane) -> T) -> T {
        let mut result = None;
        self.board
            .send_modify(|board| result = Some(change(&mut board.lanes[self.client])));
        result.expect("the change has run")
    }

    /// Gives the server's numbers for the actor's sessions, by which its waits are known.
    pub fn name_sessions(&self, sessions: Vec<u64>) {
        self.update(|lane| lane.sessions = sessions);
    }

    /// Returns when the step may be sent. An actor that is cut off must drop all that it holds.
    pub async fn before(&self, intent: Intent) -> Result<(), CutOff> {
        self.update(|lane| {
            if !std::mem::replace(&mut lane.goes_on, intent.effects.is_unnoticed)
                && !lane.is_cut_off
            {
                lane.turns += 1;
                lane.status = match std::mem::take(&mut lane.has_backed_off) {
                    true => Status::Yielding,
                    false => Status::Ready,
                };
            }
        });
        let is_let_go = |board: &Board| board.lanes[self.client].status == Status::Running;
        _ = self.board.subscribe().wait_for(is_let_go).await;
        if self.board.borrow().lanes[self.client].is_cut_off {
            return Err(CutOff);
        }
        self.board.send_modify(|board| {
            let lane = &mut board.lanes[self.client];
            (lane.latest, lane.awaits_answer) = (Some(board.steps.len()), true);
            let (client, turn, attempt) = (self.client, lane.turns, lane.attempt);
            board.steps.push(Sent {
                intent,
                reply: Reply::default(),
                client,
                turn,
                attempt,
                waited: false,
            });
        });
        Ok(())
    }

    /// Whether the error that has just come is the stepper's way to end a deadlock. The actor must then
    /// act as if the server had found the deadlock.
    pub fn is_victim(&self) -> bool {
        self.update(|lane| std::mem::take(&mut lane.is_victim))
    }

    pub fn after(&self, reply: Reply) {
        self.board.send_modify(|board| {
            board.lanes[self.client].awaits_answer = false;
            if let Some(latest) = board.lanes[self.client].latest {
                board.steps[latest].reply = reply;
            }
        });
    }

    /// Lets the other go first. An error is the operation's outcome.
    pub fn back_off(&self) -> Result<(), Outcome> {
        let is_polling = self.board.borrow().is_polling(self.client);
        self.update(|lane| {
            lane.attempt += u32::from(!is_polling);
            (lane.has_backed_off, lane.goes_on) = (true, false);
            lane.retries += 1;
            (lane.retries <= MOST_RETRIES)
                .then_some(())
                .ok_or(Outcome::GaveUp)
        })
    }
}

/// A client without a call does nothing. The second's operation has the number after `number`.
pub async fn run(
    actors: &mut [Box<dyn Actor>; 2],
    calls: [Option<&Call>; 2],
    number: u64,
    schedule: &Schedule,
    waits: &mut dyn SessionWatcher,
) -> Result<Trace, Error> {
    for (client, (actor, call)) in actors.iter_mut().zip(calls).enumerate() {
        if let Some(call) = call {
            actor.prepare(call, number + client as u64).await?;
        }
    }
    let board = Rc::new(watch::Sender::new(Board::default()));
    let perform = async |actor: &mut Box<dyn Actor>, client: usize| {
        let gate = Gate {
            board: board.clone(),
            client,
        };
        let ending =
            match calls[client].filter(|_| !schedule.plan.contains(&Order::Skip { client })) {
                Some(call) => actor.run(call, number + client as u64, &gate).await,
                None => Ok(Outcome::Skipped.into()),
            };
        gate.update(|lane| lane.status = Status::Ended);
        ending
    };
    let [a, b] = actors;
    let mut scheduler = Scheduler {
        board: &board,
        waits,
    };
    let clients = async { Ok(join(perform(a, 0), perform(b, 1)).await) };
    // The scheduler is never dropped in the middle of a query, which would spoil its connection.
    let ((a, b), ()) = tokio::try_join!(clients, scheduler.follow(schedule))?;
    Ok(Trace {
        endings: [a?, b?],
        steps: board.send_replace(Board::default()).steps,
    })
}

struct Scheduler<'a> {
    board: &'a watch::Sender<Board>,
    waits: &'a mut dyn SessionWatcher,
}

impl Scheduler<'_> {
    fn status(&self, client: usize) -> Status {
        self.board.borrow().lanes[client].status
    }

    async fn follow(&mut self, schedule: &Schedule) -> Result<(), Error> {
        self.settle().await?;
        for order in &schedule.plan {
            let (client, turns) = match *order {
                Order::Go { client, turns } => (client, turns),
                Order::Skip { .. } => continue,
                Order::CutOff { client } => {
                    self.board
                        .send_modify(|board| board.lanes[client].is_cut_off = true);
                    (client, 1)
                }
            };
            for _ in 0..turns {
                if self.status(client) == Status::Ready {
                    self.let_go(client).await?;
                }
            }
        }
        let mut client = schedule.then;
        loop {
            let with = |status| {
                [client, 1 - client]
                    .into_iter()
                    .find(|each| self.status(*each) == status)
            };
            client = match [Status::Ready, Status::Yielding, Status::Running].map(with) {
                [Some(ready), ..] => ready,
                [None, None, None] => return Ok(()),
                // Each waits for the other: on the server, or one there and one for a lock that it polls.
                [None, yielding, Some(_)]
                    if yielding.is_none_or(|other| self.board.borrow().is_polling(other)) =>
                {
                    self.end_deadlock().await?;
                    continue;
                }
                // If both have backed off, they take turns.
                _ if self.status(1 - client) == Status::Yielding => 1 - client,
                _ => client,
            };
            self.let_go(client).await?;
        }
    }

    async fn let_go(&mut self, client: usize) -> Result<(), Error> {
        self.board
            .send_modify(|board| board.lanes[client].status = Status::Running);
        self.settle().await
    }

    /// The wait of each running client; none unless they all wait.
    async fn all_waits(&mut self) -> Result<Option<Vec<(usize, Waiter)>>, Error> {
        // Behind a pooler a session's number says nothing, but nobody else is in the database.
        let is_pooled = self.waits.is_pooled();
        let is_off_server =
            |lane: &Lane| lane.status == Status::Running && lane.sessions.is_empty();
        if !is_pooled && self.board.borrow().lanes.iter().any(is_off_server) {
            return Ok(None);
        }
        let changes = self.board.subscribe();
        let mut waiters = self.waits.waiting().await?;
        let board = self.board.borrow();
        let wait_of = |client: usize| {
            let is_own =
                |waiter: &Waiter| is_pooled || board.lanes[client].sessions.contains(&waiter.id);
            Some((
                client,
                waiters.swap_remove(waiters.iter().position(is_own)?),
            ))
        };
        let waits: Option<Vec<_>> = board.running().into_iter().map(wait_of).collect();
        Ok(waits.filter(|_| !changes.has_changed().unwrap_or(false)))
    }

    /// Returns once each client is at its gate, has ended, or waits for the other.
    async fn settle(&mut self) -> Result<(), Error> {
        let (began, mut pause) = (Instant::now(), FIRST_LOOK);
        let mut changes = self.board.subscribe();
        while timeout(pause, changes.wait_for(|board| board.running().is_empty()))
            .await
            .is_err()
        {
            let may_be_blocked =
                |board: &Board| board.running().iter().all(|it| board.may_be_blocked(*it));
            let has_rival = may_be_blocked(&self.board.borrow());
            let is_blocked = has_rival && self.all_waits().await?.is_some();
            let running = self.board.borrow().running();
            let is_silent = matches!(running[..], [only] if began.elapsed() > self.board.borrow().patience(only));
            if is_blocked || (is_silent && may_be_blocked(&self.board.borrow())) {
                self.board.send_modify(|board| {
                    let latest = running
                        .iter()
                        .filter_map(|client| board.lanes[*client].latest);
                    latest.for_each(|latest| board.steps[latest].waited |= is_blocked);
                });
                break;
            }
            if let Some(&client) = running.first().filter(|_| began.elapsed() > LONGEST_STEP) {
                let step = self
                    .board
                    .borrow()
                    .latest(client)
                    .map(|step| step.site.text.clone());
                return Err(Error::Input(format!(
                    "a step did not end within {} s, although the other client did not block it; shorten it: {:.80}",
                    LONGEST_STEP.as_secs(),
                    step.unwrap_or_default()
                )));
            }
            pause = (2 * pause).min(LAST_LOOK);
        }
        Ok(())
    }

    /// Cancels the statement that has waited least, unless the server soon ends the deadlock itself.
    async fn end_deadlock(&mut self) -> Result<(), Error> {
        let mut changes = self.board.subscribe();
        let waits = self.all_waits().await?.unwrap_or_default();
        let latest = |(client, _): &&(usize, Waiter)| self.board.borrow().lanes[*client].latest;
        let Some((client, waiter)) = waits.iter().max_by_key(latest) else {
            return self.settle().await;
        };
        let is_unseen = waits.iter().any(|(_, waiter)| waiter.must_be_cancelled);
        if is_unseen || timeout(LONGEST_SILENCE, changes.changed()).await.is_err() {
            self.board
                .send_modify(|board| board.lanes[*client].is_victim = true);
            changes.mark_unchanged();
            self.waits.cancel(waiter.id).await?;
            _ = timeout(LONGEST_SILENCE, changes.changed()).await;
        }
        self.settle().await
    }
}
