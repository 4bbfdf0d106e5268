//! What we hold ourselves to.

use super::Figure::{self, *};
use super::Results;
use super::figure::rounded;
use crate::Contender::{self, *};

/// How far apart two figures may be and still count as the same.
const NOISE: f64 = 1.2;

enum Limit {
    Fixed(f64),
    /// So many times another contender's median.
    Beside(f64, Contender),
    /// So many times the contender's own median of another figure.
    Own(f64, Figure),
}

const TARGETS: &[(Figure, Contender, Limit)] = &[
    (CreateRequests, Direct, Limit::Fixed(10.0)),
    (CreateReads, Direct, Limit::Fixed(0.0)),
    (CreateRequests, Pair, Limit::Fixed(12.0)),
    (DeleteRequests, Direct, Limit::Fixed(4.0)),
    (DeleteRequests, Pair, Limit::Fixed(6.0)),
    (Latency, Direct, Limit::Beside(0.6, UpstreamTuned)),
    (Burst, Direct, Limit::Beside(0.5, UpstreamTuned)),
    (Burst, Direct, Limit::Beside(1.2, Floor)),
    (BurstCpu, Direct, Limit::Beside(0.15, UpstreamTuned)),
    (IdleMemory, Direct, Limit::Fixed(15.0)),
    (StockMemory, Direct, Limit::Fixed(24.0)),
    (StockStart, Direct, Limit::Beside(1.0, UpstreamTuned)),
    (StockWrites, Direct, Limit::Fixed(0.0)),
    (AfterSigterm, Direct, Limit::Fixed(1.0)),
    (AfterSigkill, Direct, Limit::Fixed(16.0)),
    (GrownMemory, Direct, Limit::Own(10.0, StockMemory)),
    (GrownMemory, Direct, Limit::Fixed(120.0)),
    (GrownStart, Direct, Limit::Own(10.0, StockStart)),
    (GrownStart, Direct, Limit::Beside(0.35, UpstreamTuned)),
    (GrownLatency, Direct, Limit::Own(NOISE, Latency)),
    (OneNamespaceCpuEach, Direct, Limit::Own(NOISE, BurstCpuEach)),
    (OneClaimCpuEach, Direct, Limit::Own(NOISE, BurstCpuEach)),
    (NeighboursWait, Direct, Limit::Fixed(1.0)),
    (Group300, Direct, Limit::Beside(0.7, UpstreamTuned)),
    (Group300Cpu, Direct, Limit::Beside(0.25, UpstreamTuned)),
    (Group300Cpu, Direct, Limit::Own(12.0, Group30Cpu)),
    (LargeClaimsMemory, Direct, Limit::Fixed(40.0)),
    (Downtime1, Direct, Limit::Fixed(3.0)),
    (Downtime10, Direct, Limit::Fixed(5.0)),
    (Backlog2000, Direct, Limit::Beside(0.5, UpstreamTuned)),
    (Backlog2000, Direct, Limit::Own(12.0, Backlog200)),
    (BinMemory, Direct, Limit::Own(1.0, GrownMemory)),
    (BinRequests, Direct, Limit::Fixed(0.0)),
    (Freeze, Direct, Limit::Fixed(0.5)),
    (Freeze200Longest, Direct, Limit::Fixed(0.5)),
    (ScheduleMemory, Direct, Limit::Fixed(50.0)),
    (Schedule5000Cpu, Direct, Limit::Own(12.0, Schedule500Cpu)),
];

/// Each target of this figure, and whether it was met.
pub fn verdicts(results: &Results, figure: Figure) -> Vec<String> {
    let targets = TARGETS.iter().filter(|(of, ..)| *of == figure);
    let verdict = |(_, who, limit): &(Figure, Contender, Limit)| {
        let (most, unit, text) = match *limit {
            Limit::Fixed(most) => (most, Some(1.0), figure.show(most)),
            Limit::Beside(most, other) => {
                (most, results.median(figure, other), format!("{most} × {}", other.title().to_lowercase()))
            }
            Limit::Own(most, other) => (most, results.median(other, *who), format!("{most} × \"{}\"", other.title())),
        };
        let found = results.median(figure, *who).zip(unit).map(|(value, unit)| value / unit);
        let outcome = found.map_or("not measured".into(), |found| {
            let word = if found <= most { "met" } else { "**missed**" };
            if let Limit::Fixed(_) = limit { word.into() } else { format!("{word}, {}", rounded(found)) }
        });
        format!("{}{text}: {outcome}", if *who == Pair { "pair " } else { "" })
    };
    targets.map(verdict).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_judged_by_medians_and_only_if_both_sides_were_measured() {
        let mut results = Results::default();
        [6.0, 1.0, 7.0].into_iter().for_each(|seconds| results.add(Burst, Direct, seconds));
        results.add(Burst, Floor, 4.0);
        assert_eq!(verdicts(&results, Burst), ["0.5 × upstream tuned: not measured", "1.2 × floor: **missed**, 1.5"]);
        [11.0, 13.0].into_iter().for_each(|seconds| results.add(Burst, UpstreamTuned, seconds));
        assert_eq!(verdicts(&results, Burst)[0], "0.5 × upstream tuned: met, 0.5");
    }
}
