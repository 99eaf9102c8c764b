//! `NCCL_IB_HCA`, as NCCL reads it.

/// Whether the list lets NCCL use that port of that device.
pub(super) fn allows(list: &str, device: &str, port: u32) -> bool {
    let (excludes, list) = list.strip_prefix('^').map_or((false, list), |rest| (true, rest));
    let (is_exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
    let entries = list.split(',').map(|entry| entry.split(':'));
    let mut entries = entries
        .filter_map(|mut parts| Some((parts.next().filter(|it| !it.is_empty())?, parts.next())))
        .peekable();
    let matches = |(name, its_port): (&str, Option<&str>)| {
        let is_named = if is_exact { device == name } else { device.starts_with(name) };
        is_named && its_port.is_none_or(|it| it.is_empty() || it.trim().parse() == Ok(port))
    };
    (entries.peek().is_none() || entries.any(matches)) != excludes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_a_prefix_unless_the_list_says_exact() {
        let allowed = |list| {
            [("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_10", 1), ("mlx5_2", 1)]
                .map(|(it, port)| allows(list, it, port))
        };
        assert_eq!(allowed(""), [true; 4]);
        assert_eq!(allowed("mlx5_1"), [true, true, true, false]);
        assert_eq!(allowed("=mlx5_1:1:0,,mlx5_2:"), [true, false, false, true]);
        assert_eq!(allowed("^=mlx5_1"), [false, false, true, true]);
        assert_eq!(allowed("^mlx5_1:2"), [true, false, true, true]);
    }
}
