//! Which strategy carries the most.

use crate::analysis::ranking::{is_eligible, is_sound};
use crate::analysis::selection::Selection;
use crate::analysis::slo;
use crate::results::{Capacity, Cell, RunResult, Verdict};

pub struct Findings<'a> {
    /// The saved verdict, without its words.
    pub verdict: Verdict,
    /// The eligible searches, best first.
    pub ranked: Vec<Ranked<'a>>,
    /// For each of the others, the probe with the worst audit.
    pub left_out: Vec<&'a Cell>,
    /// The leader's probe at its limit.
    pub at_limit: &'a Cell,
    pub is_steady: bool,
    /// The strategies whose search never ended.
    pub unfinished: Vec<&'a String>,
}

pub struct Ranked<'a> {
    pub search: &'a Capacity,
    /// Whether it is shown to carry less than the leader.
    pub is_behind: bool,
}

pub fn rate(capacity: &Capacity) -> f64 {
    capacity.rate.estimate.unwrap_or(0.0)
}

/// Whether the rounds agree well enough for the rate to be planned on.
fn is_steady(capacity: &Capacity) -> bool {
    capacity.rate.low >= Some(rate(capacity) / 2.0)
}

fn selection_of(ranked: &[&Capacity], margin: f64) -> Selection {
    let mut selection = Selection::new(margin, false, vec![true; ranked.len()]);
    for round in 0..ranked[0].limits.len() {
        let score = |search: &&Capacity| Some(search.limits.get(round)?.max(0.5).ln());
        selection.add_round(&Vec::from_iter(ranked.iter().map(score)));
    }
    selection
}

/// `searches` are those of one point.
pub fn findings<'a>(result: &'a RunResult, searches: &'a [Capacity]) -> Findings<'a> {
    let can_rank = |search: &&Capacity| {
        result.probes(search).all(is_sound) && result.probes(search).any(is_eligible)
    };
    let (mut ranked, left_out): (Vec<_>, Vec<_>) = searches.iter().partition(can_rank);
    ranked.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
    let gravity = |cell: &&Cell| (cell.audit.status, cell.fewer_rows.is_some());
    let worst_probe = |search| result.probes(search).max_by_key(gravity);
    let is_searched = |label: &&String| searches.iter().any(|search| search.strategy == **label);
    let labels = result.workload.strategy.keys();
    let mut findings = Findings {
        verdict: Verdict {
            settings: searches[0].settings.clone(),
            ..Verdict::default()
        },
        ranked: Vec::new(),
        left_out: left_out.into_iter().filter_map(worst_probe).collect(),
        at_limit: &result.cells[0],
        is_steady: false,
        unfinished: labels.filter(|label| !is_searched(label)).collect(),
    };
    let Some(leader) = ranked.first() else {
        return findings;
    };
    let is_at_limit = |cell: &&Cell| cell.terms.rate == leader.rate.estimate;
    let at_limit = result.probes(leader).find(is_at_limit);
    let first = result.probes(leader).next();
    findings.at_limit = at_limit.or(first).unwrap_or(&result.cells[0]);
    findings.is_steady = is_steady(leader);
    let selection = selection_of(&ranked, findings.at_limit.terms.margin());
    let rank = |(place, search): (usize, &&'a Capacity)| Ranked {
        search,
        is_behind: place > 0 && !search.is_floor && selection.is_behind(place, 0),
    };
    findings.ranked = ranked.iter().enumerate().map(rank).collect();
    let verdict = &mut findings.verdict;
    verdict.leader = Some(leader.strategy.clone());
    verdict.meets_slo = Some(rate(leader) > 0.0);
    if rate(leader) > 0.0 {
        verdict.recommended = verdict.leader.clone();
        let is_tested = slo::untested(findings.at_limit).is_empty();
        verdict.proven = findings.is_steady && findings.unfinished.is_empty() && is_tested;
        // A floor may hide any higher limit.
        let may_hide = ranked[1..].iter().any(|other| other.is_floor);
        verdict.decided = verdict.proven && selection.is_good_enough(0) && !may_hide;
        let tied = findings.ranked[1..].iter().filter(|other| !other.is_behind);
        verdict.tied_with = tied.map(|other| other.search.strategy.clone()).collect();
    }
    findings
}
