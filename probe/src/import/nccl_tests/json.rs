//! What `-J FILE.json` writes. It holds the job's whole environment, of which nothing is kept.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserializer;
use serde::de::{DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::line::{RankLine, ResultRow};
use super::section::Section;
use super::{Turns, run};
use crate::import::{ImportedRun, Sockets};
use crate::words::printable;

/// No node has more, and the count decides how much is allocated.
const MAX_GPUS_PER_PROCESS: u64 = 128;
const CHOICES: [&str; 2] = ["NCCL_IB_DISABLE=1", "NCCL_NET=Socket"];

type Document = Map<String, Value>;

/// There are none in another kind of file.
pub(in crate::import) fn parse_json(file: &str, text: &str) -> Vec<ImportedRun> {
    // A title or a shell's prompt may come first.
    let before = text[..text.find('{').unwrap_or(text.len())].trim_end();
    let json = &text[before.strip_suffix('[').unwrap_or(before).len()..];
    let (mut documents, mut reader) = (Vec::new(), serde_json::Deserializer::from_str(json));
    while Documents(&mut documents).deserialize(&mut reader).is_ok() {}
    let is_ours = |it: &Document| {
        (it.contains_key("args") && it.contains_key("start_time"))
            || it.get("config").is_some_and(|config| config.get("minimum_bytes").is_some())
    };
    let (ours, mut turns) = (documents.into_iter().filter(is_ours), Turns::default());
    ours.map(|document| run_of(&Value::Object(document), file, &mut turns)).collect()
}

/// Reads an object, or a list of them, field by field. A run that is killed leaves its file cut anywhere, and the
/// fields before the cut still say who ran.
struct Documents<'a>(&'a mut Vec<Document>);

impl<'de> DeserializeSeed<'de> for Documents<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Documents<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("objects")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let document = self.0.push_mut(Document::new());
        while let Some((key, value)) = fields.next_entry()? {
            document.insert(key, value);
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Documents(self.0))?.is_some() {}
        Ok(())
    }
}

/// One of `config.devices`, which has only the first GPU of each process.
struct Process<'a> {
    rank: u32,
    group: String,
    node: &'a str,
    bus: Option<&'a str>,
    model: &'a str,
}

fn process(device: &Value) -> Option<Process<'_>> {
    let text = |key: &str| device[key].as_str().map(str::trim).filter(|text| !text.is_empty());
    Some(Process {
        rank: whole(&device["rank"])?.try_into().ok()?,
        group: whole(&device["group"]).unwrap_or(0).to_string(),
        node: text("hostname")?,
        bus: text("device_hex"),
        model: text("device_info").unwrap_or_default(),
    })
}

fn run_of(document: &Value, file: &str, turns: &mut Turns) -> ImportedRun {
    let config = &document["config"];
    let processes: Vec<_> = items(&config["devices"]).map(process).collect::<Option<_>>().unwrap_or_default();
    let gpus = ["nthreads", "ngpus"].map(|key| whole(&config[key]).unwrap_or(1));
    let gpus = gpus[0].saturating_mul(gpus[1]).clamp(1, MAX_GPUS_PER_PROCESS) as u32;
    let mut ranks = BTreeMap::new();
    for &Process { rank, ref group, node, bus, model } in &processes {
        // To name only the first of several GPUs would blame it for the others.
        let (bus, group) = (bus.filter(|_| gpus == 1), Some(group.as_str()));
        let line = |number| RankLine { number, group, pid: None, node, bus, model: model.to_owned() };
        ranks.extend((rank..rank.saturating_add(gpus)).map(|number| (number, line(number))));
    }
    let step = config.get("step_factor").unwrap_or(&config["step_bytes"]);
    let unit = if config.get("step_factor").is_some() { "factor" } else { "bytes" };
    let settings = whole(&config["minimum_bytes"]).zip(whole(step));
    let settings = settings.map(|(first, step)| [first.to_string(), format!("{step}({unit})")]);
    // Releases until February 2026 misspell it.
    let average = ["bandwidth", "bandwidith"].map(|word| &document[format!("average_bus_{word}")][word]);
    let section = Section {
        name: document["args"][0].as_str().and_then(|program| program.rsplit(['/', '\\']).next()),
        settings: settings.as_ref().map(|[first, step]| [first.as_str(), step]),
        ranks,
        rows: items(&document["results"]).filter_map(row).collect(),
        gigabytes_per_second: average.into_iter().find_map(number),
        has_wrong_values: number(&document["out_of_bounds"]["count"]).is_some_and(|count| count > 0.0),
        complaint: items(&document["errors"]).filter_map(Value::as_str).find(|error| !error.is_empty()),
        ..Section::default()
    };
    let is_choice = |variable: &str| CHOICES.iter().any(|choice| choice.eq_ignore_ascii_case(variable));
    let sockets = items(&document["env"]).filter_map(Value::as_str).any(is_choice).then(|| Sockets {
        nodes: processes.iter().map(|process| printable(process.node)).collect(),
        is_chosen: true,
        cause: None,
    });
    let mut run = run(&section, file, sockets, turns);
    if document.get("end_time").is_none() && run.failure.is_some() && !run.has_wrong_results {
        run.failure = Some("the JSON is cut short or damaged".to_owned());
    }
    run
}

fn row(result: &Value) -> Option<ResultRow<'_>> {
    let figures = Some(&result["out_of_place"]).filter(|it| it.is_object()).unwrap_or(&result["in_place"]);
    Some(ResultRow {
        bytes: whole(&result["size"])?,
        elements: whole(&result["count"])?,
        words: [result["type"].as_str()?, result["redop"].as_str()?],
        time: number(figures.get("time").unwrap_or(&figures["cpu_time"])).filter(|&time| time > 1e-6)?,
        algorithm_bandwidth: number(&figures["alg_bw"])?,
        bus_bandwidth: number(&figures["bus_bw"])?,
    })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|it| (0.0..1e15).contains(it))
}

fn whole(value: &Value) -> Option<u64> {
    number(value).map(|number| number as u64)
}
