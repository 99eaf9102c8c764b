//! What `-J FILE.json` writes. It holds the job's whole environment, of which nothing is kept.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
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
    let (mut documents, mut reader) = (Vec::new(), serde_json::Deserializer::from_str(text));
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
#[derive(Deserialize)]
struct Process {
    rank: u32,
    group: i64,
    hostname: String,
    device_hex: String,
    device_info: String,
}

fn run_of(document: &Value, file: &str, turns: &mut Turns) -> ImportedRun {
    let config = &document["config"];
    let processes = Vec::<Process>::deserialize(&config["devices"]).unwrap_or_default();
    let groups: Vec<_> = processes.iter().map(|process| process.group.to_string()).collect();
    let gpus = ["nthreads", "ngpus"].map(|key| whole(&config[key]).unwrap_or(1));
    let gpus = gpus[0].saturating_mul(gpus[1]).clamp(1, MAX_GPUS_PER_PROCESS) as u32;
    let mut ranks = BTreeMap::new();
    for (process, group) in processes.iter().zip(&groups) {
        // To name only the first of several GPUs would blame it for the others.
        let bus = Some(process.device_hex.as_str()).filter(|_| gpus == 1);
        ranks.extend((process.rank..process.rank.saturating_add(gpus)).map(|number| {
            let (node, model) = (process.hostname.as_str(), process.device_info.trim().to_owned());
            (number, RankLine { number, group: Some(group), pid: None, node, bus, model })
        }));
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
        nodes: processes.iter().map(|process| printable(&process.hostname)).collect(),
        is_chosen: true,
        cause: None,
    });
    let mut run = run(&section, file, sockets, turns);
    if document.get("end_time").is_none() && run.failure.is_some() && !run.has_wrong_results {
        run.failure = Some("the file is cut short".to_owned());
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

/// Not of `"nan"`, which is written as text.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().filter(|&number| number >= 0.0)
}

fn whole(value: &Value) -> Option<u64> {
    number(value).map(|number| number as u64)
}
