//! `conv_feature_layers`: a Python expression of lists, `+` and `*`. It is parsed, never run.

const MOST_LAYERS: usize = 64;
const LARGEST: usize = 1 << 16;

/// One convolution of HuBERT's front end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct ConvLayer {
    pub(super) channels: usize,
    pub(super) kernel: usize,
    pub(super) stride: usize,
}

/// `None` unless `text` is a sum of lists of (channels, kernel, stride), each perhaps times a number.
pub(super) fn parse(text: &str) -> Option<Vec<ConvLayer>> {
    let mut layers = Vec::new();
    for term in text.split('+') {
        let mut list = None;
        let mut repeats = 1usize;
        for factor in term.split('*').map(str::trim) {
            match factor.parse::<usize>() {
                Ok(count) => repeats = repeats.checked_mul(count)?,
                Err(_) if list.is_none() => list = Some(parse_list(factor)?),
                Err(_) => return None,
            }
        }
        let list = list?;
        if list.len().checked_mul(repeats)? > MOST_LAYERS - layers.len() {
            return None;
        }
        layers.extend(list.repeat(repeats));
    }
    (!layers.is_empty()).then_some(layers)
}

fn parse_list(text: &str) -> Option<Vec<ConvLayer>> {
    let mut rest = text.strip_prefix('[')?.strip_suffix(']')?.trim();
    let mut layers = Vec::new();
    while !rest.is_empty() {
        let (triple, later) = rest.strip_prefix(['(', '['])?.split_once([')', ']'])?;
        let number =
            |text: &str| text.trim().parse().ok().filter(|size| (1..=LARGEST).contains(size));
        let numbers = triple.split(',').map(number).collect::<Option<Vec<usize>>>()?;
        let [channels, kernel, stride] = numbers.try_into().ok()?;
        layers.push(ConvLayer { channels, kernel, stride });
        let later = later.trim_start();
        rest = later.strip_prefix(',').unwrap_or(later).trim_start();
    }
    Some(layers)
}

/// One spelling for each list of layers, so that another is no change to a run that is resumed.
pub(super) fn spell(layers: &[ConvLayer]) -> String {
    let term = |run: &[ConvLayer]| {
        let ConvLayer { channels, kernel, stride } = run[0];
        let repeats = if run.len() > 1 { format!(" * {}", run.len()) } else { String::new() };
        format!("[({channels},{kernel},{stride})]{repeats}")
    };
    layers.chunk_by(|a, b| a == b).map(term).collect::<Vec<_>>().join(" + ")
}

#[test]
fn sums_and_repeats_are_read_and_code_is_not() {
    let respelled = |text| parse(text).map(|layers| spell(&layers));
    assert_eq!(
        respelled("[(512, 10, 5), (8,3,2),]+2*[(8,3,2)] + [[4,2,2]] * 1").as_deref(),
        Some("[(512,10,5)] + [(8,3,2)] * 3 + [(4,2,2)]")
    );
    for text in
        ["", "[]", "[(1,2)]", "[(1,2,0)]", "[(1,2,3)] * 99", "[(1,2,3)] * [(1,2,3)]", "exit()"]
    {
        assert_eq!(respelled(text), None, "{text}");
    }
}
