//! Chromium, driven over WebDriver as a person would drive it.

use std::fs;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{Run, free_port, tools, until_dropped, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub(crate) const TAB: &str = "\u{e004}";
pub(crate) const ENTER: &str = "\u{e007}";
pub(crate) const ESCAPE: &str = "\u{e00c}";
pub(crate) const LEFT: &str = "\u{e012}";
pub(crate) const RIGHT: &str = "\u{e014}";
pub(crate) const DOWN: &str = "\u{e015}";

const FLAGS: [&str; 7] = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--window-size=1280,900",
    // So that it ends with its driver, however that ends.
    "--remote-debugging-pipe",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub(crate) struct Browser {
    driver: Child,
    url: String,
    http: reqwest::Client,
    runtime: Runtime,
    folder: TempDir,
}

impl Browser {
    pub(crate) fn start() -> Result<Self> {
        let (programs, port, folder) = (tools("browser")?, free_port()?, tempfile::tempdir()?);
        let mut driver = until_dropped(programs.join("chromedriver"));
        let driver = driver
            .arg(format!("--port={port}"))
            .env("TMPDIR", folder.path())
            .stdout(Stdio::null())
            .spawn()?;
        #[allow(deprecated, reason = "it speaks no TLS, but reqwest wants a provider")]
        let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut browser =
            Self { driver, url: format!("http://127.0.0.1:{port}/session"), http, runtime, folder };

        let mut options = json!({"args": FLAGS});
        if programs.join("chromium").exists() {
            options["binary"] = json!(programs.join("chromium"));
        }
        let logs = json!({"browser": "ALL", "performance": "ALL"});
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options, "goog:loggingPrefs": logs}}});
        let session = wait_for("Chromium", || browser.post("", &wanted))?;
        browser.url += &format!("/{}", session["sessionId"].as_str().context("no session")?);
        Ok(browser)
    }

    /// From a file, as a colleague would.
    pub(crate) fn open(&self, page: &str) -> Result<()> {
        let path = self.folder.path().join("report.html");
        fs::write(&path, page)?;
        self.visit(&format!("file://{}", path.display()))
    }

    pub(crate) fn visit(&self, url: &str) -> Result<()> {
        self.log("performance")?;
        self.post("/url", &json!({"url": url})).map(drop)
    }

    /// The value of a JavaScript expression, once the page has drawn what it was about to. `$` and `$$` select.
    pub(crate) fn value(&self, expression: &str) -> Result<Value> {
        let script = format!(
            "const [$, $$] = [(it) => document.querySelector(it), (it) => [...document.querySelectorAll(it)]];
             const frame = () => new Promise(requestAnimationFrame);
             return frame().then(frame).then(frame).then(() => {expression});"
        );
        self.post("/execute/sync", &json!({"script": script, "args": []}))
            .with_context(|| expression.to_owned())
    }

    /// What can be read in each visible element that matches.
    pub(crate) fn texts(&self, selector: &str) -> Result<Vec<String>> {
        let text = r"(it.innerText ?? it.textContent).replace(/\s+/g, ' ').trim()";
        let all = format!("$$({}).filter((it) => it.checkVisibility()).map((it) => {text})", json!(selector));
        Ok(serde_json::from_value(self.value(&all)?)?)
    }

    pub(crate) fn text(&self, selector: &str) -> Result<String> {
        self.texts(selector)?.into_iter().next().with_context(|| format!("there is no {selector}"))
    }

    /// With the mouse, so far across the element.
    pub(crate) fn click(&self, selector: &str, across: f64) -> Result<()> {
        self.point("mouse", selector, across, &["pointerDown", "pointerUp"])
    }

    pub(crate) fn tap(&self, selector: &str, across: f64) -> Result<()> {
        self.point("touch", selector, across, &["pointerDown", "pointerUp"])
    }

    pub(crate) fn hover(&self, selector: &str, across: f64) -> Result<()> {
        self.point("mouse", selector, across, &[])
    }

    pub(crate) fn press(&self, keys: &str) -> Result<()> {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|what| json!({"type": what, "value": key})));
        self.act(json!({"type": "key", "id": "keys", "actions": Vec::from_iter(strokes)}))
    }

    /// Prints it on A4, and returns the text that is on the paper, line by line.
    pub(crate) fn print(&self) -> Result<String> {
        self.value("0")?;
        let pdf = self.command("Page.printToPDF", json!({"paperWidth": 8.27, "paperHeight": 11.69}))?;
        (Command::new("sh").args(["-c", r#"base64 --decode | "$0" -layout - -"#]))
            .arg(tools("pdf")?.join("pdftotext"))
            .run_with(pdf["data"].as_str().context("it printed nothing")?)
    }

    /// One of the DevTools protocol's commands.
    pub(crate) fn command(&self, name: &str, parameters: Value) -> Result<Value> {
        self.post("/goog/cdp/execute", &json!({"cmd": name, "params": parameters}))
    }

    /// Fails if the page has logged anything, asked for anything, or shows a value that was not there.
    pub(crate) fn check_is_clean(&self) -> Result<()> {
        let broken = self
            .value(r"$('main').outerHTML.match(/.{0,60}\b(NaN|undefined|null|Infinity|false)\b.{0,20}/)")?;
        ensure!(broken.is_null(), "the page holds {broken}");
        let console = self.log("browser")?;
        ensure!(console.is_empty(), "the console has {console:#?}");
        let own = self.value("location.href")?;
        for entry in self.log("performance")? {
            let event: Value = serde_json::from_str(entry["message"].as_str().unwrap_or_default())?;
            let url = &event["message"]["params"]["request"]["url"];
            ensure!(url.is_null() || *url == own || *url == "data:,", "the page asked for {url}");
        }
        Ok(())
    }

    fn point(&self, with: &str, selector: &str, across: f64, then: &[&str]) -> Result<()> {
        let element = format!("$({})", json!(selector));
        self.value(&format!("{element}.scrollIntoView({{block: 'center'}})"))?;
        let area = self.value(&format!("{element}.getBoundingClientRect().toJSON()"))?;
        let at = |edge: &str, size: &str, share| {
            area[edge].as_f64().unwrap() + share * area[size].as_f64().unwrap()
        };
        let go = json!({"type": "pointerMove", "x": at("x", "width", across) as i32, "y": at("y", "height", 0.5) as i32});
        let actions = [go].into_iter().chain(then.iter().map(|what| json!({"type": what, "button": 0})));
        let (parameters, actions) = (json!({"pointerType": with}), Vec::from_iter(actions));
        self.act(json!({"type": "pointer", "id": with, "parameters": parameters, "actions": actions}))
    }

    fn act(&self, source: Value) -> Result<()> {
        self.post("/actions", &json!({"actions": [source]})).map(drop)
    }

    /// What is new in it.
    fn log(&self, kind: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.post("/se/log", &json!({"type": kind}))?)?)
    }

    fn post(&self, route: &str, body: &Value) -> Result<Value> {
        self.runtime.block_on(async {
            let response = self.http.post(format!("{}{route}", self.url)).json(body).send().await?;
            let (status, mut answer) = (response.status(), response.json::<Value>().await?);
            ensure!(status.is_success(), "{}", answer["value"]["message"]);
            Ok(answer["value"].take())
        })
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.runtime.block_on(async { self.http.delete(&self.url).send().await });
        let _ = self.driver.wait();
    }
}
