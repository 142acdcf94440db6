//! Gives each job of a log its class, its cache score and its type of VM.

use ebb_core::random::{self, RngExt};
use ebb_core::{CacheScore, Class};
use itertools::Itertools;
use ordered_float::OrderedFloat;
use serde::Serialize;
use statrs::statistics::Statistics;

use super::clusters::{Clusters, K};
use super::sizes::VmType;
use super::swf::Record;

const TRAINING_JOBS: usize = 250;

/// What `ebb classify` shows.
#[derive(Clone, Debug, Serialize)]
pub struct Classification {
    pub trained_on: usize,
    /// Otherwise the log gives no memory, and jobs are told apart by length alone.
    pub uses_memory: bool,
    /// `None` with under four distinct jobs, which are then all non-HPC.
    pub silhouette: Option<f64>,
    pub clusters: Vec<Cluster>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cluster {
    pub class: String,
    /// The means are of these.
    pub training_jobs: usize,
    pub mean_memory_mib: Option<f64>,
    pub mean_length_s: Option<f64>,
    pub vm_group: &'static str,
    /// Fastest first.
    pub vm_types: Vec<VmType>,
}

pub(super) struct Classifier {
    clusters: Option<Clusters>,
    pub summary: Classification,
}

impl Classifier {
    pub fn train(jobs: &[Record], types: &[VmType]) -> Self {
        let jobs = &jobs[..jobs.len().min(TRAINING_JOBS)];
        let memory = |job: &Record| job.memory_kib.map(f64::from);
        let mean = |values: Vec<f64>| (!values.is_empty()).then(|| values.mean());
        let usual = mean(jobs.iter().filter_map(memory).collect());
        let clusters = Clusters::train(
            &jobs.iter().map(|job| [memory(job).or(usual).unwrap_or(0.0), job.run]).collect_vec(),
        );
        let groups = vm_groups(types);
        let describe = |(rank, class): (usize, Class)| {
            let members =
                jobs.iter().filter(|job| nearest(clusters.as_ref(), job) == class).collect_vec();
            let group = rank.min(groups.len() - 1);
            Cluster {
                class: class.to_string(),
                training_jobs: members.len(),
                mean_memory_mib: mean(members.iter().copied().filter_map(memory).collect())
                    .map(|kib| kib / 1024.0),
                mean_length_s: mean(members.iter().map(|job| job.run).collect()),
                vm_group: ["Extreme High", "High", "Medium", "Low"][group],
                vm_types: groups[group].clone(),
            }
        };
        let summary = Classification {
            trained_on: jobs.len(),
            uses_memory: usual.is_some(),
            silhouette: clusters.as_ref().map(|clusters| clusters.silhouette),
            clusters: Class::ALL.into_iter().enumerate().map(describe).collect(),
        };
        Self { clusters, summary }
    }

    /// Long jobs take the fastest type of their class's group, and others the slowest.
    pub fn classify(&self, job: &Record) -> (Class, VmType) {
        let class = job.class.unwrap_or_else(|| nearest(self.clusters.as_ref(), job));
        let Cluster { mean_length_s, vm_types, .. } = &self.summary.clusters[class as usize];
        let is_long = mean_length_s.is_none_or(|mean| job.run >= mean);
        (class, vm_types[if is_long { 0 } else { vm_types.len() - 1 }])
    }
}

fn nearest(clusters: Option<&Clusters>, job: &Record) -> Class {
    clusters.map_or(Class::Ordinary, |clusters| {
        Class::ALL[clusters.rank([job.memory_kib.map(f64::from), Some(job.run)])]
    })
}

/// Strongest first, both the groups and the types in each.
fn vm_groups(types: &[VmType]) -> Vec<Vec<VmType>> {
    let point = |kind: &VmType| [kind.mhz.0, kind.memory_mib.0];
    let types = types
        .iter()
        .copied()
        .sorted_by_key(|kind| point(kind).map(|measure| OrderedFloat(-measure)))
        .dedup()
        .collect_vec();
    match Clusters::train(&types.iter().map(point).collect_vec()).filter(|_| types.len() > K) {
        Some(clusters) => {
            let groups =
                types.into_iter().into_group_map_by(|kind| clusters.rank(point(kind).map(Some)));
            groups.into_iter().sorted_by_key(|(rank, _)| *rank).map(|(_, group)| group).collect()
        }
        None => types.into_iter().map(|kind| vec![kind]).collect(),
    }
}

/// Uniform on 0 to 30, and the same whenever it is asked for.
pub(super) fn draw_score(seed: u64, application: &str) -> CacheScore {
    CacheScore::new(random::stream(seed, application).random_range(0..=CacheScore::MAX))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use ebb_core::{Mhz, Mib};

    use super::*;

    fn speeds(types: &[f64]) -> Vec<Vec<f64>> {
        let types = types
            .iter()
            .map(|&mhz| VmType { mhz: Mhz(mhz), memory_mib: Mib(1000.0) })
            .collect_vec();
        vm_groups(&types)
            .iter()
            .map(|group| group.iter().map(|kind| kind.mhz.0).collect())
            .collect()
    }

    #[test]
    fn up_to_four_types_are_a_group_each_and_more_are_clustered() {
        assert_eq!(speeds(&[500.0, 2500.0]), [[2500.0], [500.0]]);
        let expected: [&[f64]; 4] = [&[4000.0], &[3100.0, 3000.0], &[1500.0], &[600.0, 500.0]];
        assert_eq!(speeds(&[500.0, 3000.0, 1500.0, 600.0, 4000.0, 3100.0]), expected);
    }

    #[test]
    fn scores_cover_the_whole_range_evenly() {
        let counts =
            (0..31_000).map(|application| draw_score(1, &application.to_string())).counts();
        assert!(counts.len() == 31 && counts.values().all(|count| (850..1150).contains(count)));
    }
}
