//! k-means with k = 4 on z-scored points, with the clusters ranked.

use itertools::Itertools;
use linfa::DatasetBase;
use linfa::metrics::SilhouetteScore;
use linfa::traits::{Fit, Predict};
use linfa_clustering::KMeans;
use ndarray::{Array1, Array2, Axis};
use ordered_float::OrderedFloat;

pub(super) const K: usize = 4;
const RESTARTS: usize = 10;
const ITERATIONS_MAX: u64 = 300;
/// The centroids have stopped moving.
const TOLERANCE: f64 = 1e-9;

/// Two measures of something.
pub(super) type Point = [f64; 2];

pub(super) struct Clusters {
    mean: Array1<f64>,
    deviation: Array1<f64>,
    /// By falling mean of the first measure, then of the second.
    centroids: Vec<Array1<f64>>,
    /// The mean over the points, in which one that is alone in its cluster scores 0.
    pub silhouette: f64,
}

impl Clusters {
    /// `None` with fewer than four distinct points.
    pub fn train(points: &[Point]) -> Option<Self> {
        points.iter().map(|point| point.map(OrderedFloat)).unique().nth(K - 1)?;
        let raw = Array2::from(points.to_vec());
        let mean = raw.mean_axis(Axis(0))?;
        let deviation = raw
            .std_axis(Axis(0), 0.0)
            .mapv(|spread| if spread > 1e-9 { spread } else { f64::INFINITY });
        let scaled = (&raw - &mean) / &deviation;
        let search = KMeans::params(K)
            .n_runs(RESTARTS)
            .max_n_iterations(ITERATIONS_MAX)
            .tolerance(TOLERANCE);
        let model = search.fit(&DatasetBase::from(scaled.clone())).ok()?;
        let members: Array1<usize> = model.predict(&scaled);
        // linfa scores a point that is alone as 1.
        let alone = members.iter().counts().into_values().filter(|&count| count == 1).count();
        let silhouette = DatasetBase::new(scaled, members).silhouette_score().ok()?
            - alone as f64 / points.len() as f64;
        // Rounded, so that clusters that agree in the first measure are ranked by the second.
        let rank = |centroid: &Array1<f64>| {
            [0, 1].map(|measure| -(centroid[measure] * 1e6).round() as i64)
        };
        let centroids = model
            .centroids()
            .rows()
            .into_iter()
            .map(|row| row.to_owned())
            .sorted_by_key(rank)
            .collect();
        Some(Self { mean, deviation, centroids, silhouette })
    }

    /// The rank of the nearest cluster. A measure that is unknown plays no part.
    pub fn rank(&self, point: [Option<f64>; 2]) -> usize {
        let distance = |centroid: &Array1<f64>| {
            let apart = |measure: usize| {
                Some(
                    ((point[measure]? - self.mean[measure]) / self.deviation[measure]
                        - centroid[measure])
                        .powi(2),
                )
            };
            OrderedFloat((0..2).filter_map(apart).sum::<f64>())
        };
        // Of equals, the lightest.
        K - 1 - self.centroids.iter().rev().position_min_by_key(distance).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks(points: &[Point]) -> Vec<usize> {
        let clusters = Clusters::train(points).unwrap();
        points.iter().map(|point| clusters.rank(point.map(Some))).collect()
    }

    #[test]
    fn clusters_are_ranked_by_the_first_measure_and_then_the_second() {
        let points = [
            [9.0, 1.0],
            [9.0, 1.1],
            [1.0, 1.0],
            [1.0, 1.1],
            [1.0, 9.0],
            [1.0, 9.1],
            [9.0, 9.0],
            [9.0, 9.1],
        ];
        assert_eq!(ranks(&points), [1, 1, 3, 3, 2, 2, 0, 0]);
        assert_eq!(
            ranks(&[1.0, 2.0, 50.0, 100.0, 200.0].map(|length| [7.0, length])),
            [3, 3, 2, 1, 0]
        );
    }

    #[test]
    fn the_silhouette_scores_a_singleton_as_zero() {
        let clusters =
            Clusters::train(&[0.0, 2.0, 50.0, 100.0, 200.0].map(|length| [0.0, length])).unwrap();
        let by_hand = ((50.0 - 2.0) / 50.0 + (48.0 - 2.0) / 48.0) / 5.0;
        assert!((clusters.silhouette - by_hand).abs() < 1e-9, "{}", clusters.silhouette);
    }

    #[test]
    fn three_distinct_points_make_no_clusters() {
        assert!(Clusters::train(&[1.0, 2.0, 3.0, 3.0, 1.0].map(|length| [0.0, length])).is_none());
    }
}
