//! Text that stays text in a query.

/// A PromQL string, for `=` and `!=`. Grafana expands `$name` and `[[name]]` before Prometheus sees a query, so all
/// punctuation is escaped, and not only quotes.
pub fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '-' | '_' | '.' => c.to_string(),
        _ if c.is_ascii() && !c.is_ascii_alphanumeric() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// A PromQL string, for `=~`, that matches exactly these texts. With none it matches nothing, not even a missing label.
pub fn any_of(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let literal = |text: &str| {
        let backslash = |c: char| r"\.+*?()|[]{}^$".contains(c).then_some('\\');
        text.chars().flat_map(|c| backslash(c).into_iter().chain([c])).collect::<String>()
    };
    let literals: Vec<_> = texts.into_iter().map(|text| literal(text.as_ref())).collect();
    quote(&if literals.is_empty() { "a^".into() } else { literals.join("|") })
}

/// A further matcher, with its comma, that keeps out other clusters' series. Those from before the cluster had its
/// name have no such label, and are kept. It is empty if the name is.
pub fn of_cluster(name: &str) -> String {
    if name.is_empty() { String::new() } else { format!(",cluster=~{}", any_of([name, ""])) }
}

/// The matchers for one job's namespace. OpenShift's and Google's Prometheus give each series the namespace of its
/// pod, so the operator's have one of `operators`, and the job's in `exported_namespace`.
pub fn of_namespace<'a>(name: &'a str, operators: impl IntoIterator<Item = &'a str>) -> String {
    let others = operators.into_iter().filter(|other| !other.is_empty() && *other != name);
    match Vec::from_iter([name].into_iter().chain(others)) {
        names if names.len() == 1 => format!("namespace={}", quote(name)),
        names => format!("namespace=~{},exported_namespace=~{}", any_of(names), any_of([name, ""])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_promql_or_grafana_would_read_is_escaped() {
        assert_eq!(quote("é\"}\n$x[[y]]\\a-b.c"), r#""é\x22\x7d\x0a\x24x\x5b\x5by\x5d\x5d\x5ca-b.c""#);
    }

    #[test]
    fn alternatives_are_literal_and_none_matches_nothing() {
        assert_eq!(any_of(["a.b", "c|d"]), quote(r"a\.b|c\|d"));
        assert_eq!(any_of([""; 0]), quote("a^"));
    }
}
