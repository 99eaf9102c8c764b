//! Prometheus's text format, which every scraper, node_exporter and promtool read.

use std::fmt::{self, Display, Formatter, Write};

use crate::{Metric, MetricSet, Value};

/// Of a [`MetricSet`] as it is displayed.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

impl Display for MetricSet {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for (metric, series) in self.metrics() {
            let Metric { name, help, kind, .. } = metric;
            writeln!(out, "# HELP {name} {help}.\n# TYPE {name} {kind}")?;
            for (labels, value) in series {
                match value {
                    Value::Number(number) => writeln!(out, "{name}{} {number}", Braces(&labels))?,
                    Value::Histogram(histogram) => {
                        let bounds = histogram.bounds.iter().map(f64::to_string).chain(["+Inf".into()]);
                        let mut count = 0;
                        for (bound, in_bucket) in bounds.zip(&histogram.counts) {
                            count += in_bucket;
                            let labels = [&labels[..], &[("le", &bound)]].concat();
                            writeln!(out, "{name}_bucket{} {count}", Braces(&labels))?;
                        }
                        writeln!(out, "{name}_sum{} {}", Braces(&labels), histogram.sum)?;
                        writeln!(out, "{name}_count{} {count}", Braces(&labels))?;
                    }
                }
            }
        }
        // A comment in this format, by which a reader can tell that the page is whole.
        out.write_str("# EOF\n")
    }
}

struct Braces<'a>(&'a [(&'static str, &'a str)]);

impl Display for Braces<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for (index, (name, value)) in self.0.iter().enumerate() {
            write!(out, "{}{name}=\"", if index == 0 { '{' } else { ',' })?;
            for character in value.chars() {
                match character {
                    '\\' | '"' => write!(out, "\\{character}")?,
                    '\n' => out.write_str("\\n")?,
                    _ => out.write_char(character)?,
                }
            }
            out.write_char('"')?;
        }
        out.write_str(if self.0.is_empty() { "" } else { "}" })
    }
}

#[cfg(test)]
mod tests {
    use crate::{Histogram, Labels, Metric, MetricSet};

    #[test]
    fn values_stay_text_and_no_series_or_label_comes_twice() {
        const UP: Metric = Metric::gauge("up", "Whether it is");
        let job = Labels::default().with([("node", "old"), ("job", "a\"} 7\n\\${é}"), ("rank", "")]);
        let mut page = MetricSet::default();
        page.set(UP, &job.with([("node", "new")]), 1.0);
        page.set(UP, &job.with([("node", "new")]), 2.0);
        page.set(UP, &Labels::default(), 0.5);
        let expected = r#"# HELP up Whether it is.
# TYPE up gauge
up{job="a\"} 7\n\\${é}",node="new"} 1
up 0.5
# EOF
"#;
        assert_eq!(page.to_string(), expected);
    }

    #[test]
    fn buckets_hold_their_bound_and_all_below() {
        let (mut histogram, mut page) = (Histogram::new(&[0.5, 1.0]), MetricSet::default());
        [0.5, 0.75, 3.0].into_iter().for_each(|value| histogram.observe(value));
        page.set_histogram(Metric::histogram("t", "Times"), &Labels::default(), &histogram);
        let expected = r#"t_bucket{le="0.5"} 1
t_bucket{le="1"} 2
t_bucket{le="+Inf"} 3
t_sum 4.25
t_count 3
"#;
        assert!(page.to_string().contains(expected), "{page}");
    }
}
