//! What every page shares: one file that loads nothing, with its style and the tools to draw with.

use serde::Serialize;

const STYLE: &str = concat!(include_str!("../page/base.css"), include_str!("../page/charts.css"));
const TOOLS: &str = concat!(
    include_str!("../page/dom.js"),
    include_str!("../page/format.js"),
    include_str!("../page/names.js"),
    include_str!("../page/plot.js"),
    include_str!("../page/curves.js"),
);
/// The browser itself then refuses any request.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:; \
                      base-uri 'none'; form-action 'none'";

/// A page's own parts.
#[derive(Clone, Copy, Debug)]
pub struct Shell<'a, Data> {
    /// Plain text.
    pub title: &'a str,
    /// HTML, in which all that came from outside has been through [`escape`].
    pub body: &'a str,
    /// What the script finds in `data`.
    pub data: &'a Data,
    /// JavaScript of our own. It runs after the body, and can use `el`, `table`, `format` and `curves`.
    pub script: &'a str,
}

impl<Data: Serialize> Shell<'_, Data> {
    /// The whole file.
    pub fn to_html(&self) -> String {
        self.with_style("")
    }

    pub(crate) fn with_style(&self, more_style: &str) -> String {
        let (title, Self { body, script, .. }) = (escape(self.title), self);
        // With no `<` in it, no name can end the script.
        let data =
            serde_json::to_string(self.data).expect("a page has only plain values").replace('<', "\\u003c");
        format!(
            r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
{STYLE}{more_style}</style>
</head>
<body>
<main>
{body}
</main>
<script type="application/json" id="data">{data}</script>
<script>
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
{TOOLS}{script}</script>
</body>
</html>
"#
        )
    }
}

/// Text as HTML, for an element or a quoted attribute.
pub fn escape(text: &str) -> String {
    [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")]
        .into_iter()
        .fold(text.to_owned(), |text, (mark, entity)| text.replace(mark, entity))
}
