//! Commands and flags, as the binary's own parser has them.

use clap::{Arg, Command, CommandFactory};

use super::cell;

/// Each command, after the one that it belongs to.
fn commands() -> Vec<Command> {
    fn with_those_below(command: &Command) -> Vec<Command> {
        let below = command.get_subcommands().filter(|it| it.get_name() != "help" && !it.is_hide_set());
        [command.clone()].into_iter().chain(below.flat_map(with_those_below)).collect()
    }
    let mut top = crate::Command::command();
    top.build();
    with_those_below(&top)
}

fn name(command: &Command) -> &str {
    command.get_bin_name().unwrap_or(command.get_name())
}

fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|it| !it.is_hide_set() && it.get_id() != "help")
}

fn choices(argument: &Arg) -> Vec<String> {
    argument.get_possible_values().iter().map(|value| value.get_name().into()).collect()
}

pub(super) fn reference() -> String {
    let mut page = String::from(
        "# Commands and flags\n\nThis page is generated from the program's own parser. `--help` says the same.\n",
    );
    for command in commands().iter().skip(1) {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        let usage =
            command.clone().render_usage().to_string().replace("Usage: ", "").replace("\n       ", "\n");
        page += &format!("\n## {}\n\n{about}.\n\n```text\n{usage}\n```\n", name(command));
        let rows: String = arguments(command).map(row).collect();
        if !rows.is_empty() {
            page += &format!("\n| Argument | Default | Meaning |\n| --- | --- | --- |\n{rows}");
        }
    }
    page
}

fn row(argument: &Arg) -> String {
    let short = argument.get_short().map(|short| format!("`-{short}`, ")).unwrap_or_default();
    let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    // A default that the parser does not apply itself is given in words, at the end of the help.
    let (meaning, in_words) = help.split_once(" [default: ").unwrap_or((&help, ""));
    let applied = argument.get_default_values().iter().map(|value| value.to_string_lossy());
    let applied = applied.filter(|value| !value.is_empty() && argument.get_action().takes_values());
    let default =
        applied.map(|value| format!("`{value}`")).collect::<String>() + in_words.trim_end_matches(']');
    let mut meaning = format!("{meaning}.");
    if !choices(argument).is_empty() {
        meaning += &format!(" One of `{}`.", choices(argument).join("`, `"));
    }
    meaning.extend(argument.get_env().map(|name| format!(" Also `{}`.", name.display())));
    let spelling = argument.to_string().replace('|', "\\|");
    format!("| {short}`{spelling}` | {} | {} |\n", cell(&default), cell(&meaning))
}
