//! The outcome, and how it reads on a terminal.

use std::fmt;

use itertools::Itertools;
use ncclscope_model::words::plain;

/// In the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Check {
    Cluster,
    Operator,
    Webhook,
    Profile,
    Injection,
    Plugin,
    Agent,
    Prometheus,
    Dashboard,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum CheckState {
    Broken {
        what: String,
        fix: String,
    },
    /// With the reason why it cannot be told.
    Unknown(String),
    Ok(String),
    /// There is nothing to check, or not yet.
    Idle(String),
}

/// How each check stands. It prints as a table, then the first broken check with its fix.
#[derive(Debug)]
pub struct Checkup {
    pub(super) subject: String,
    pub(super) checks: Vec<(Check, CheckState)>,
    /// After an uninstall: each thing that remains, and what to do about it.
    pub(super) remains: Option<Vec<(String, String)>>,
}

pub(super) fn broken(what: impl Into<String>, fix: impl Into<String>) -> CheckState {
    CheckState::Broken { what: what.into(), fix: fix.into() }
}

impl CheckState {
    pub(super) fn is_broken(&self) -> bool {
        matches!(self, Self::Broken { .. })
    }

    /// One state for several things: the first of the gravest.
    pub(super) fn worst(states: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut states = states.into_iter().sorted_by_key(|state| match state {
            Self::Broken { .. } => 0,
            Self::Unknown(_) => 1,
            Self::Ok(_) => 2,
            Self::Idle(_) => 3,
        });
        Some(match (states.next()?, states.filter(Self::is_broken).count()) {
            (Self::Broken { what, fix }, more @ 1..) => broken(format!("{what} (and {more} more)"), fix),
            (state, _) => state,
        })
    }

    /// Its word in the table, and what follows that.
    pub(super) fn words(&self) -> (&'static str, &str) {
        match self {
            Self::Broken { what, .. } => ("BROKEN", what),
            Self::Unknown(why) => ("unknown", why),
            Self::Ok(what) => ("ok", what),
            Self::Idle(why) => ("idle", why),
        }
    }
}

impl Checkup {
    /// Whether some check was seen to be broken.
    pub fn is_broken(&self) -> bool {
        self.first_broken().is_some()
    }

    pub(super) fn first_broken(&self) -> Option<(Check, &str, &str)> {
        self.checks.iter().find_map(|(check, state)| match state {
            CheckState::Broken { what, fix } => Some((*check, &**what, &**fix)),
            _ => None,
        })
    }

    fn conclusion(&self) -> String {
        if let Some((check, what, fix)) = self.first_broken() {
            return format!("The first broken check is {check:?}: {}\nFix: {}", plain(what), plain(fix));
        }
        let unknown = self.checks.iter().filter(|(_, state)| matches!(state, CheckState::Unknown(_)));
        match unknown.map(|(check, _)| format!("{check:?}")).join(", ") {
            none if none.is_empty() => "No check is broken.".into(),
            some => format!("No check was seen to be broken. Not checked: {some}."),
        }
    }
}

impl fmt::Display for Checkup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Checking {}\n", self.subject)?;
        for (check, state) in &self.checks {
            let (word, text) = state.words();
            writeln!(f, "{word:<8} {:<11} {}", format!("{check:?}"), plain(text))?;
        }
        writeln!(f, "\n{}", self.conclusion())?;
        match self.remains.as_deref() {
            None => Ok(()),
            Some([]) => writeln!(f, "\nNothing of an earlier installation remains."),
            Some(remains) => {
                writeln!(f, "\nWhat remains of an earlier installation:")?;
                remains.iter().try_for_each(|(what, advice)| writeln!(f, "- {}\n    {advice}", plain(what)))
            }
        }
    }
}
