//! Series and their values at one moment.

use std::collections::{BTreeMap, HashSet};

use crate::Labels;

/// What all the series of one name have in common.
#[derive(Clone, Copy, Debug)]
pub struct Metric {
    /// As Prometheus has it: a counter's ends in `_total`.
    pub name: &'static str,
    /// One line.
    pub help: &'static str,
    /// Its type.
    pub kind: MetricType,
    /// Its name and unit in OTLP, for one that a collector is meant to rename.
    pub otlp: Option<(&'static str, &'static str)>,
}

/// Prometheus's types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs)]
pub enum MetricType {
    Counter,
    Gauge,
    Histogram,
}

impl Metric {
    /// One that only grows.
    pub const fn counter(name: &'static str, help: &'static str) -> Self {
        Self { name, help, kind: MetricType::Counter, otlp: None }
    }

    /// One that goes up and down.
    pub const fn gauge(name: &'static str, help: &'static str) -> Self {
        Self { name, help, kind: MetricType::Gauge, otlp: None }
    }

    /// One whose values are [`Histogram`]s.
    pub const fn histogram(name: &'static str, help: &'static str) -> Self {
        Self { name, help, kind: MetricType::Histogram, otlp: None }
    }

    /// Gives it another name in OTLP.
    pub const fn pushed_as(self, name: &'static str, unit: &'static str) -> Self {
        Self { otlp: Some((name, unit)), ..self }
    }
}

/// Observations, counted by size.
#[derive(Clone, Debug, PartialEq)]
pub struct Histogram {
    /// The buckets' upper bounds, rising.
    pub bounds: &'static [f64],
    /// How many fell in each bucket and in none before it. The last is for those above every bound.
    pub counts: Vec<u64>,
    /// Of all observations.
    pub sum: f64,
}

impl Histogram {
    /// An empty one.
    pub fn new(bounds: &'static [f64]) -> Self {
        Self { bounds, counts: vec![0; bounds.len() + 1], sum: 0.0 }
    }

    /// Counts one value.
    pub fn observe(&mut self, value: f64) {
        self.counts[self.bounds.partition_point(|&bound| bound < value)] += 1;
        self.sum += value;
    }
}

/// A series' value.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Value {
    Number(f64),
    Histogram(Box<Histogram>),
}

/// Series, by their metric's name.
#[derive(Clone, Debug, Default)]
pub struct MetricSet(BTreeMap<&'static str, MetricFamily>);

type MetricFamily = (Metric, Vec<(Labels, Value)>);

/// A series' labels and value.
type Series<'a> = (Vec<(&'static str, &'a str)>, &'a Value);

impl MetricSet {
    /// Adds a series of a counter or a gauge.
    pub fn set(&mut self, metric: Metric, labels: &Labels, value: f64) {
        self.add(metric, labels, Value::Number(value));
    }

    /// Adds one if there is a value for it.
    pub fn set_some(&mut self, metric: Metric, labels: &Labels, value: Option<f64>) {
        value.into_iter().for_each(|value| self.set(metric, labels, value));
    }

    /// Adds a series of a histogram.
    pub fn set_histogram(&mut self, metric: Metric, labels: &Labels, histogram: &Histogram) {
        self.add(metric, labels, Value::Histogram(Box::new(histogram.clone())));
    }

    fn add(&mut self, metric: Metric, labels: &Labels, value: Value) {
        self.0.entry(metric.name).or_insert((metric, Vec::new())).1.push((labels.clone(), value));
    }

    /// Each metric with its series. Of several with the same labels, which would fail a scrape, the first counts.
    pub fn metrics(&self) -> impl Iterator<Item = (Metric, impl Iterator<Item = Series<'_>>)> {
        self.0.values().map(|(metric, series)| {
            let mut seen = HashSet::new();
            let series = series.iter().map(|(labels, value)| (labels.pairs(), value));
            (*metric, series.filter(move |(pairs, _)| seen.insert(pairs.clone())))
        })
    }
}
