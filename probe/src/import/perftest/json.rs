//! What `--out_json` writes. Until 2024 that was not JSON, as it had no quotes, so both are read as keys and values.

use std::collections::HashMap;

use super::{GIGABIT, MEBIBYTE, Output, number};
use crate::words::printable;

pub(super) fn parse(text: &str) -> Vec<Output> {
    let mut documents = vec![HashMap::new()];
    for field in text.split(['{', '}', ',']) {
        let Some((key, value)) = field.split_once(':') else { continue };
        let [key, value] = [key, value].map(|it| it.trim().trim_matches('"'));
        // Files may have been joined.
        if documents.last().is_some_and(|fields| fields.contains_key(key)) {
            documents.push(HashMap::new());
        }
        documents.last_mut().and_then(|fields| fields.insert(key, value));
    }
    documents.iter().filter_map(output).collect()
}

fn output(fields: &HashMap<&str, &str>) -> Option<Output> {
    let title =
        fields.get("test").filter(|title| title.ends_with("_Test") && fields.contains_key("test_info"))?;
    let (text, figure) = (|key| fields.get(key).map(|it| printable(it)), |key| number(fields.get(key)?));
    let (is_latency, bytes) = (title.contains("Latency"), figure("MsgSize"));
    let seconds =
        || figure("t_typical").or(figure("t_avg")).filter(|&it| it >= 0.01).map(|micros| micros / 1e6);
    // The file does not say whether --report_gbits was given, but the rate of messages shows it.
    let rate = || {
        let (average, by_messages) = (figure("BW_average")?, bytes? * figure("MsgRate")? * 8e6);
        let error = |rate: &f64| (rate.max(1.0) / by_messages.max(1.0)).ln().abs();
        [average * MEBIBYTE, average * GIGABIT]
            .into_iter()
            .min_by(|one, other| error(one).total_cmp(&error(other)))
    };
    let row = bytes.map(|bytes| bytes as u64).zip(if is_latency { seconds() } else { rate() });
    Some(Output {
        title: printable(title),
        device: text("Device"),
        settings: ["Number_of_qps", "Connection_type", "Link_type"].map(|key| text(key).unwrap_or_default()),
        uses_gpu_memory: fields.contains_key("cuda_device"),
        has_send_queue: fields.contains_key("TX_depth"),
        failure: row
            .is_none()
            .then(|| "the file lacks a size or a rate, as it does with --output".to_owned()),
        rows: Vec::from_iter(row),
        is_latency,
        ..Output::default()
    })
}
