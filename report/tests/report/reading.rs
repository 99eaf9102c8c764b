//! Files as they come back.

use ncclscope_report::Report;

use crate::{FIRST_RELEASE, WITH_TIMELINE, first_release};

#[test]
fn a_report_with_a_timeline_is_written_as_it_was_read() {
    let written = Report::from_json(WITH_TIMELINE.as_bytes()).unwrap().to_json();
    let value = |text| serde_json::from_str::<serde_json::Value>(text).unwrap();
    assert_eq!(value(&written), value(WITH_TIMELINE));
    assert!(written.contains(r#""mean": [97.5,null,3]"#), "a list of numbers takes one line: {written}");
}

#[test]
fn kinds_of_resource_and_segment_that_a_later_release_adds_are_no_error() {
    let later = WITH_TIMELINE
        .replace(r#""resource": "gpu""#, r#""resource": "disk""#)
        .replace("\"finding\",", "\"eval\",");
    assert_ne!(later, WITH_TIMELINE);
    assert!(Report::from_json(later.as_bytes()).is_ok());
}

#[test]
fn it_may_have_been_saved_by_windows() {
    let marked = format!("\u{feff}{}", FIRST_RELEASE.replace('\n', "\r\n"));
    let utf16: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [marked.as_bytes(), &utf16] {
        assert_eq!(Report::from_json(bytes).unwrap(), first_release());
    }
}

#[test]
fn a_file_cut_anywhere_is_said_to_be_cut_short() {
    for length in 1..WITH_TIMELINE.trim_end().len() {
        let error = Report::from_json(&WITH_TIMELINE.as_bytes()[..length]).unwrap_err().to_string();
        assert!(error.contains("cut short"), "at {length}: {error}");
    }
}

#[test]
fn other_files_are_named_for_what_they_are() {
    for (text, cause) in [
        (" \n".into(), "empty"),
        (first_release().to_html(), "a web page"),
        ("PK\x03\x04".into(), "compressed"),
        ("version: 1".into(), "not JSON"),
        (r#"{"version": 1, "traceEvents": []}"#.into(), "not an ncclscope report"),
        ("[1, 2, 3]".into(), "not an ncclscope report"),
        ("[".repeat(100_000) + &"]".repeat(100_000), "not an ncclscope report"),
        (FIRST_RELEASE.replace(r#""version": 1"#, r#""version": 2"#), "version 2"),
        (FIRST_RELEASE.replace(r#""version": 1"#, r#""version": "1""#), "damaged report"),
        (
            FIRST_RELEASE.replace(r#""nodes": 4"#, r#""nodes": "4""#),
            "damaged report: invalid type: string \"4\", expected usize at line 4",
        ),
    ] {
        let error = Report::from_json(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{cause:?} is not in {error:?}");
    }
}
