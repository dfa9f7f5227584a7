//! Runs the commands of the README and the guides, as a reader would: each page in order, in one
//! shell, in a folder that has a copy of `examples/`.
//!
//! Every `sh` block is run, and each of its commands must exit with 0. Comments on the lines above
//! a block say more:
//!
//! | Comment | The block |
//! |---|---|
//! | `<!-- exit: 0 or 1 -->` | Ends in a command that exits with the first code or, when shortened, with any |
//! | `<!-- briefly: FLAGS -->` | Gets these flags too, when it is shortened |
//! | `<!-- not run: WHY -->` | Is passed over |
//! | `<!-- save: FILE -->`, `<!-- append: FILE -->` | Is text that the reader puts in that file |
//! | `<!-- output -->` | Is what the command before it printed |
//! | `<!-- output: COMMAND -->` | Is what that command printed |
//!
//! The test shortens every run. With `REGENERATE=1` it runs them at full length instead, up to
//! each page's last output, and writes the outputs into the page:
//!
//! ```sh
//! REGENERATE=1 GUIDES_PROGRAM=$PWD/target/release/lockbench GUIDES_PAGE=capacity \
//!   cargo test --features server-tests --test servers guides:: -- --nocapture
//! ```
//!
//! `GUIDES_PROGRAM` is the binary to run. `GUIDES_PAGE` keeps the pages whose path contains it.

use std::ops::Range;
use std::sync::Mutex;
use std::time::Instant;
use std::{env, fs, thread};

use crate::common::*;
use crate::wrappers::write_program;

/// Most of a shortened page is waiting.
const PAGES_AT_ONCE: usize = 3;

/// With `BRIEFLY`, these make a run cheap.
const LIGHTLY: &str = "--set load.clients=8 --set store.durable=false";

/// A fenced block, with the comments above it.
struct Block<'a> {
    language: &'a str,
    comments: Vec<(&'a str, &'a str)>,
    /// Where its text lies in the page.
    span: Range<usize>,
}

impl<'a> Block<'a> {
    fn comment(&self, name: &str) -> Option<&'a str> {
        let found = self.comments.iter().find(|(key, _)| *key == name);
        found.map(|(_, value)| *value)
    }
}

fn blocks(page: &str) -> Vec<Block<'_>> {
    let (mut blocks, mut comments) = (Vec::new(), Vec::new());
    let (mut open, mut offset) = (None, 0);
    for whole_line in page.split_inclusive('\n') {
        let (start, line) = (offset, whole_line.trim());
        offset += whole_line.len();
        if let Some(language) = line.strip_prefix("```") {
            match open.take() {
                None => open = Some((language, offset)),
                Some((language, first)) => blocks.push(Block {
                    language,
                    comments: std::mem::take(&mut comments),
                    span: first..start,
                }),
            }
        } else if let Some(comment) = line.strip_prefix("<!-- ") {
            let comment = comment.trim_end_matches(" -->");
            comments.push(comment.split_once(": ").unwrap_or((comment, "")));
        } else {
            assert!(
                open.is_some() || comments.is_empty(),
                "no block follows {comments:?}"
            );
        }
    }
    blocks
}

struct Step {
    command: String,
    exits: Vec<String>,
    brief_flags: String,
    /// The part of the page that shows what it prints.
    output: Option<Range<usize>>,
}

fn steps(page: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for block in blocks(page) {
        let text = &page[block.span.clone()];
        let step = |command: &str| Step {
            command: command.into(),
            exits: vec!["0".into()],
            brief_flags: block.comment("briefly").unwrap_or_default().into(),
            output: None,
        };
        if block.language == "sh" && block.comment("not run").is_none() {
            steps.extend(text.replace("\\\n", "").lines().map(step));
        }
        for &(name, value) in &block.comments {
            let write = |arrow| step(&format!("cat {arrow} {value} <<'END'\n{text}END"));
            match name {
                "save" => steps.push(write(">")),
                "append" => steps.push(write(">>")),
                "exit" => {
                    steps.last_mut().unwrap().exits = value.split(" or ").map(Into::into).collect()
                }
                "output" => {
                    steps.extend((!value.is_empty()).then(|| step(value)));
                    steps.last_mut().unwrap().output = Some(block.span.clone());
                }
                "briefly" | "not run" => assert!(!value.is_empty(), "`{name}` needs a value"),
                _ => panic!("unknown comment `{name}`"),
            }
        }
    }
    steps
}

/// A `lockbench` that shortens each command that measures, unless it is to run at full length.
fn stand_in(is_full_length: bool) -> String {
    let program = env::var("GUIDES_PROGRAM").unwrap_or(PROGRAM.into());
    let program = shlex::try_quote(&program).unwrap();
    let shorten = match is_full_length {
        true => String::new(),
        false => format!(
            "case $1 in run | sweep | capacity | verify) set -- \"$@\" {BRIEFLY} {LIGHTLY} $BRIEF_FLAGS ;; esac\n"
        ),
    };
    format!("#!/bin/sh\n{shorten}exec {program} \"$@\"\n")
}

/// Runs the steps up to the first wrong exit code. Returns what each printed.
fn run(steps: &[Step], is_full_length: bool) -> Result<Vec<String>, String> {
    let (workspace, tools) = (Workspace::new(), Workspace::new());
    write_program(&tools.path("lockbench"), &stand_in(is_full_length));
    let mut script = String::from("cp -R \"$1/examples\" . || exit\ntools=$2\nPATH=$tools:$PATH\n");
    for (number, step) in steps.iter().enumerate() {
        let (command, exits) = (&step.command, step.exits.join(" | "));
        let flags = shlex::try_quote(&step.brief_flags).unwrap();
        script += &format!(
            "export BRIEF_FLAGS={flags}\n\
             {{ {command}\n}} >\"$tools/{number}.out\" 2>\"$tools/{number}.err\"\n\
             code=$?\n\
             case $code in {exits}) ;; *) echo {number} $code; exit 1 ;; esac\n"
        );
    }
    tools.write("page.sh", script);
    let mut shell = workspace.command_of("bash", "");
    shell.args([tools.path("page.sh"), ROOT.into(), tools.path("")]);
    let ran = Running::start(&mut shell).finish();
    let printed = |number: usize| tools.read(&format!("{number}.out"));
    match ran.stdout.trim().split_once(' ') {
        None if ran.code == Some(0) => Ok((0..steps.len()).map(printed).collect()),
        None => Err(ran.stderr),
        Some((number, code)) => {
            let number: usize = number.parse().unwrap();
            let (command, exits) = (&steps[number].command, steps[number].exits.join(" or "));
            let errors = tools.read(&format!("{number}.err"));
            Err(format!(
                "`{command}` exited with {code}, not {exits}\n{errors}\n{}",
                printed(number)
            ))
        }
    }
}

fn follow(path: &str, regenerates: bool) -> Result<(), String> {
    let file = format!("{ROOT}/{path}");
    let mut page = fs::read_to_string(&file).unwrap();
    let mut steps = steps(&page);
    if !regenerates {
        assert!(!steps.is_empty(), "{path} has no command to run");
        return run(&steps, false).map(drop);
    }
    while steps.pop_if(|step| step.output.is_none()).is_some() {}
    // The prose describes the first code, so an output with another must not be written.
    for step in &mut steps {
        step.exits.truncate(1);
    }
    // From the end, so that the earlier spans stay right.
    for (step, printed) in steps.iter().zip(run(&steps, true)?).rev() {
        if let Some(span) = step.output.clone() {
            page.replace_range(span, &format!("{}\n", printed.trim_matches('\n')));
        }
    }
    fs::write(file, page).map_err(|error| error.to_string())
}

fn pages() -> Vec<String> {
    let guides = fs::read_dir(format!("{ROOT}/docs/guides")).unwrap();
    let mut pages: Vec<_> = guides
        .map(|guide| format!("docs/guides/{}", guide.unwrap().file_name().display()))
        .chain(["README.md".into()])
        .collect();
    let wanted = env::var("GUIDES_PAGE").unwrap_or_default();
    pages.retain(|page| page.contains(&wanted));
    assert!(!pages.is_empty(), "no page is called {wanted}");
    pages.sort();
    pages
}

#[test]
fn the_commands_of_the_readme_and_the_guides_run() {
    let regenerates = env::var_os("REGENERATE").is_some();
    let (pages, failures) = (Mutex::new(pages()), Mutex::new(Vec::new()));
    let next_page = || pages.lock().unwrap().pop();
    thread::scope(|scope| {
        // Figures that go into the manual need the machine to themselves.
        for _ in 0..if regenerates { 1 } else { PAGES_AT_ONCE } {
            scope.spawn(|| {
                while let Some(page) = next_page() {
                    let began = Instant::now();
                    if let Err(why) = follow(&page, regenerates) {
                        failures.lock().unwrap().push(format!("{page}: {why}"));
                    }
                    eprintln!("{page}: {:.0?}", began.elapsed());
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn a_command_with_another_exit_code_fails_its_page() {
    let page = "<!-- save: code -->\n```text\n4\n```\n\n<!-- exit: 3 or 4 -->\n```sh\ntrue\n(exit \\\n  $(cat code))\n```\n";
    assert!(run(&steps(page), false).is_ok());
    let failure = |page: &str| run(&steps(page), false).unwrap_err();
    assert!(failure(&page.replace("\n4\n", "\n0\n")).contains("exited with 0, not 3 or 4"));
    assert!(failure(&page.replace("true", "(exit 4)")).contains("exited with 4, not 0"));
}
