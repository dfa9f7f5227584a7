//! One running adapter: its pipes, and the calls that wait for its replies.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::{Notify, oneshot};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::protocol::{Call, Reply, Request, VERSION};
use crate::model::Failure;
use crate::process::{Invocation, UserProgram};

const LONGEST_LINE: u64 = 64 << 10;
const HELLO_LIMIT: Duration = Duration::from_secs(20);
const QUOTED_CHARACTERS: usize = 120;

pub struct Process {
    program: RefCell<UserProgram>,
    /// Requests that are not written yet. Those that gather go out in one write.
    outbox: RefCell<Vec<u8>>,
    has_mail: Rc<Notify>,
    waiting: RefCell<FxHashMap<u64, oneshot::Sender<Reply>>>,
    next_id: Cell<u64>,
    /// How many of its clients a fault has paused.
    pauses: Cell<u32>,
    /// Why it takes no more calls.
    end: RefCell<Option<Failure>>,
}

impl Process {
    /// Starts the program, and waits for its hello.
    pub async fn start(invocation: Invocation) -> Result<Rc<Self>, Failure> {
        let (program, input, output) =
            UserProgram::start_piped(invocation).map_err(Failure::fatal)?;
        let input = pipe::Sender::from_owned_fd(input).map_err(Failure::fatal)?;
        let output = pipe::Receiver::from_owned_fd(output).map_err(Failure::fatal)?;
        let process = Rc::new(Self {
            program: RefCell::new(program),
            outbox: RefCell::default(),
            has_mail: Rc::default(),
            waiting: RefCell::default(),
            next_id: Cell::new(0),
            pauses: Cell::new(0),
            end: RefCell::default(),
        });
        spawn_local(write_requests(
            Rc::downgrade(&process),
            process.has_mail.clone(),
            input,
        ));
        spawn_local(read_replies(Rc::downgrade(&process), output));
        process.hello().await?;
        Ok(process)
    }

    pub async fn hello(&self) -> Result<(), Failure> {
        match timeout(HELLO_LIMIT, self.call(Call::Hello { protocol: VERSION })).await {
            Ok(Ok(reply)) if reply.ok == Some(true) => Ok(()),
            Ok(Ok(_)) => Err(self.fail(&format!("refused version {VERSION} of the protocol"))),
            Ok(Err(Failure::Lost(error))) => Err(self.fail(&format!("refused hello ({error})"))),
            Ok(Err(failure)) => Err(failure),
            Err(_) => Err(self.fail(&format!(
                "did not answer hello within {} s; it must flush stdout after each reply",
                HELLO_LIMIT.as_secs()
            ))),
        }
    }

    /// It may be cancelled at any point. A reply with an `error` is [`Failure::Lost`].
    pub async fn call(&self, call: Call<'_>) -> Result<Reply, Failure> {
        self.check()?;
        let id = self.next_id.replace(self.next_id.get() + 1);
        let (answer, answered) = oneshot::channel();
        self.waiting.borrow_mut().insert(id, answer);
        self.post(&Request { id, call });
        match answered.await {
            Ok(Reply {
                error: Some(error), ..
            }) => Err(Failure::lost(format!(
                "the adapter answered: {}",
                self.quoted(&error)
            ))),
            Ok(reply) => Ok(reply),
            Err(_) => Err(self.check().expect_err("only its end drops a call")),
        }
    }

    fn post(&self, request: &Request<'_>) {
        let mut outbox = self.outbox.borrow_mut();
        serde_json::to_writer(&mut *outbox, request).expect("a request is plain data");
        outbox.push(b'\n');
        self.has_mail.notify_one();
    }

    pub fn check(&self) -> Result<(), Failure> {
        self.end.borrow().clone().map_or(Ok(()), Err)
    }

    fn end_with(&self, failure: impl FnOnce() -> Failure) -> Failure {
        let failure = self.end.borrow_mut().get_or_insert_with(failure).clone();
        self.waiting.take();
        self.has_mail.notify_one();
        failure
    }

    /// Ends it, and with it the run, because it `misbehaved`.
    pub fn fail(&self, misbehaved: &str) -> Failure {
        self.end_with(|| Failure::fatal(self.program.borrow_mut().fail(misbehaved)))
    }

    /// Kills it on purpose, so that another may take its place.
    pub fn kill(&self) {
        self.program.borrow_mut().kill();
        self.end_with(|| Failure::lost("the adapter was killed"));
    }

    pub fn pause(&self) {
        self.pauses.update(|pauses| pauses + 1);
        self.program.borrow().freeze();
    }

    pub fn resume(&self) {
        self.pauses.update(|pauses| pauses - 1);
        if self.pauses.get() == 0 {
            self.program.borrow().thaw();
        }
    }

    /// Closes its input, and waits for it to end by itself.
    pub async fn close(&self) {
        self.end_with(|| Failure::lost("the trial is over"));
        while self.pauses.get() == 0 && self.program.borrow().is_running() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    fn quoted(&self, text: &str) -> String {
        let text = self.program.borrow().without_secrets(text.trim());
        text.chars()
            .filter(|character| !character.is_control())
            .take(QUOTED_CHARACTERS)
            .collect()
    }

    fn deliver(&self, line: &[u8]) -> Result<(), String> {
        let nonsense = |why: String| {
            let line = self.quoted(&String::from_utf8_lossy(line));
            format!(
                "wrote `{line}`, which is no reply ({why}); stdout is for replies, and stderr for logs"
            )
        };
        match line {
            [] => Err("stopped answering".into()),
            _ if line.len() as u64 >= LONGEST_LINE => Err("wrote a line of over 64 KiB".into()),
            _ => {
                let reply = Reply::parse(line).map_err(nonsense)?;
                let caller = self.waiting.borrow_mut().remove(&reply.id);
                _ = caller
                    .ok_or_else(|| nonsense("no call waits with that id".into()))?
                    .send(reply);
                Ok(())
            }
        }
    }
}

async fn write_requests(process: Weak<Process>, has_mail: Rc<Notify>, mut input: pipe::Sender) {
    let mut batch = Vec::new();
    loop {
        has_mail.notified().await;
        match process.upgrade().filter(|process| process.check().is_ok()) {
            Some(process) => std::mem::swap(&mut batch, &mut process.outbox.borrow_mut()),
            None => return,
        }
        // If the pipe is broken, the reader says why.
        _ = input.write_all(&batch).await;
        batch.clear();
    }
}

async fn read_replies(process: Weak<Process>, output: pipe::Receiver) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    loop {
        line.clear();
        _ = (&mut output)
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut line)
            .await;
        let Some(process) = process.upgrade() else {
            return;
        };
        if let Err(misbehaved) = process.deliver(&line) {
            process.fail(&misbehaved);
            return;
        }
    }
}
