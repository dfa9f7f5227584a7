//! What a sweep's verdicts say together: where the pick changes, and where the SLO holds.

use indexmap::{IndexMap, IndexSet};

use super::notes;
use super::phrases::{fits_a_headline, headline_of};
use crate::analysis::ranking::is_eligible;
use crate::analysis::slo;
use crate::model::Joined;
use crate::results::figures::{listed, named, some_of};
use crate::results::{NextStep, RunResult, Settings, Verdict, describe};
use crate::workload::plain_text;

/// What was found at each value of the first field, for each value of the second.
#[derive(Default)]
struct Rows<T>(IndexMap<String, Vec<(T, String)>>);

impl<T: PartialEq> Rows<T> {
    fn add(&mut self, settings: &Settings, finding: T) {
        let rest: Settings = settings.clone().into_iter().skip(1).collect();
        let value = settings.values().next().map(plain_text).unwrap_or_default();
        let row = self.0.entry(describe(&rest)).or_default();
        row.push((finding, value));
    }

    /// For each row: ", with FIELD=VALUE" or nothing, and each stretch of one finding with where it lies.
    fn stretches(&self) -> impl Iterator<Item = (String, Vec<(&T, String)>)> {
        self.0.iter().map(|(rest, points)| {
            let stretches = points.chunk_by(|a, b| a.0 == b.0).map(|stretch| {
                let place = match stretch {
                    _ if stretch.len() == points.len() => "throughout".into(),
                    [(_, first), .., (_, last)] => format!("from {first} to {last}"),
                    _ => format!("at {}", stretch[0].1),
                };
                (&stretch[0].0, place)
            });
            let with = String::from_iter((!rest.is_empty()).then(|| format!(", with {rest}")));
            (with, stretches.collect())
        })
    }
}

fn picks(result: &RunResult) -> IndexSet<&str> {
    let verdicts = result.verdicts.iter();
    IndexSet::from_iter(verdicts.filter_map(|verdict| verdict.recommended.as_deref()))
}

/// Any doubt stands here, and nowhere else.
fn headline(result: &RunResult) -> String {
    let verdicts = &result.verdicts;
    let picks = Vec::from_iter(picks(result));
    let is_unsure = |verdict: &Verdict| verdict.recommended.is_some() && !verdict.decided;
    let is_unsure = verdicts.iter().any(is_unsure);
    match picks[..] {
        [] if verdicts.iter().any(|verdict| verdict.leader.is_some()) => {
            "No safe strategy meets the SLO at any point.".into()
        }
        [] if verdicts
            .iter()
            .all(|it| it.headline == verdicts[0].headline) =>
        {
            verdicts[0].headline.clone()
        }
        [] => "No strategy can be recommended at any point; each row says why.".into(),
        [only] => {
            let mut others = result.cells.iter().filter(|cell| cell.strategy != only);
            let has_rival = others.any(is_eligible);
            let has_gap = verdicts.iter().any(|verdict| verdict.recommended.is_none());
            let reason = match (has_gap, has_rival, is_unsure) {
                (true, true, true) => " where any can be recommended, but the gaps may be noise",
                (true, ..) => ", though at some points nothing can be recommended",
                (false, true, true) => " at every point, but the gaps may be noise",
                (false, true, false) => " at every point",
                (false, false, _) => " at every point: no other is eligible",
            };
            let is_cut = !fits_a_headline(&format!("Take {only}{reason}."));
            let for_now = if is_unsure && is_cut { " for now" } else { "" };
            headline_of(&format!("Take {only}{for_now}"), reason)
        }
        _ => {
            let fields = Vec::from_iter(verdicts[0].settings.keys());
            let mut picks = if fields.len() == 1 && picks.len() == 2 {
                format!(": take {}, then {}", picks[0], picks[1])
            } else {
                format!(": {} each win somewhere", named(&picks, "strategies"))
            };
            picks.extend(is_unsure.then_some(", but the gaps may be noise"));
            let depends = if is_unsure { "may depend" } else { "depends" };
            headline_of(&format!("It {depends} on {}", listed(&fields)), &picks)
        }
    }
}

/// The verdicts of its points, taken together.
pub fn summary(result: &RunResult) -> Verdict {
    let first_field = result.verdicts[0].settings.keys().next();
    let field = first_field.map_or("", String::as_str);
    let mut notes = picks_besides_leaders(result);
    notes.extend(slo_ranges(result, field));
    notes.extend(notes::omissions(result, &result.cells[0]));
    for label in result.workload.strategy.keys() {
        let mut own = result.cells.iter().filter(|cell| cell.strategy == *label);
        notes.extend(match own.clone().any(is_eligible) {
            true => own
                .find_map(notes::caveats)
                .filter(|_| picks(result).contains(label.as_str())),
            false => own.find_map(notes::not_recommended),
        });
    }
    Verdict {
        headline: headline(result),
        subhead: Some(crossovers(result, field).join(" ")),
        notes,
        next_steps: next_steps(result),
        ..Verdict::default()
    }
}

/// Why the pick is not the strategy with the best figure, at the points where it is not.
fn picks_besides_leaders(result: &RunResult) -> Vec<String> {
    let mut by_headline = IndexMap::<_, Vec<_>>::new();
    for verdict in &result.verdicts {
        if verdict.recommended.is_some() && verdict.recommended != verdict.leader {
            let points = by_headline.entry(&verdict.headline).or_default();
            points.push(describe(&verdict.settings));
        }
    }
    let note = |(headline, points): (&String, Vec<_>)| {
        let advice = headline.replacen("Take", "take", 1);
        format!("With {}, {advice}", some_of(points))
    };
    by_headline.into_iter().map(note).collect()
}

/// Those of the last point that has any.
pub fn next_steps(result: &RunResult) -> Vec<NextStep> {
    let mut verdicts = result.verdicts.iter();
    let Some(last) = verdicts.rfind(|verdict| !verdict.next_steps.is_empty()) else {
        return Vec::new();
    };
    let mut steps = last.next_steps.clone();
    for step in &mut steps {
        step.text += &format!(", with {}", describe(&last.settings));
    }
    steps
}

fn crossovers(result: &RunResult, field: &str) -> Vec<String> {
    let mut rows = Rows::default();
    for verdict in &result.verdicts {
        let finding = match (&verdict.recommended, &verdict.leader) {
            (Some(pick), _) => pick.clone(),
            (None, Some(_)) => "nothing within the SLO".into(),
            (None, None) => "nothing eligible".into(),
        };
        rows.add(&verdict.settings, finding);
    }
    let sentence = |(with, stretches): (String, Vec<(&String, String)>)| {
        let told = stretches
            .iter()
            .map(|(pick, place)| format!("{pick} {place}"));
        format!("Over {field}{with}: {}.", told.joined(", then "))
    };
    rows.stretches().map(sentence).collect()
}

/// For each strategy that is ever eligible, where its estimates meet the SLO.
fn slo_ranges(result: &RunResult, field: &str) -> Vec<String> {
    let mut by_strategy = IndexMap::<&str, Rows<bool>>::new();
    for cell in result.cells.iter().filter(|cell| slo::applies_to(cell)) {
        let holds = is_eligible(cell) && slo::holds(cell) && slo::untested(cell).is_empty();
        let rows = by_strategy.entry(&cell.strategy).or_default();
        rows.add(&cell.settings, holds);
    }
    by_strategy.retain(|label, _| {
        let mut own = result.cells.iter().filter(|cell| cell.strategy == *label);
        own.any(is_eligible)
    });
    let mut by_row = IndexMap::<String, Vec<String>>::new();
    for (label, rows) in &by_strategy {
        for (with, stretches) in rows.stretches() {
            let met = stretches.iter().filter(|(holds, _)| **holds);
            let places = Vec::from_iter(met.map(|(_, place)| place));
            by_row.entry(with).or_default().push(match places[..] {
                [] => format!("{label} nowhere"),
                _ => format!("{label} {}", listed(&places)),
            });
        }
    }
    by_row
        .into_iter()
        .map(|(with, parts)| format!("The SLO holds, over {field}{with}: {}.", parts.join("; ")))
        .collect()
}
