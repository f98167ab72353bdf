//! Datacenter wildcards, such as `eu-*`.

/// Whether all of `text` matches `pattern`, in which `*` is any run of characters.
pub fn matches_wildcard(pattern: &str, text: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text
        .strip_prefix(prefix)
        .and_then(|text| text.strip_suffix(suffix));
    let Some(mut unmatched) = inner else {
        return false;
    };
    for literal in middle.split('*') {
        let Some((_, after)) = unmatched.split_once(literal) else {
            return false;
        };
        unmatched = after;
    }
    true
}
