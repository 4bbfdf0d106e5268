//! Sizes in Kubernetes's notation.

/// None unless it is a size above zero.
pub fn bytes(quantity: &str) -> Option<u64> {
    let number = quantity.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let power = |units: &[&str]| units.iter().position(|unit| *unit == &quantity[number.len()..]).map(|at| at as i32);
    let factor = match power(&["m", "", "k", "M", "G", "T", "P", "E"]) {
        Some(power) => 1000_f64.powi(power - 1),
        None => 1024_f64.powi(power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"])?),
    };
    let bytes = (number.parse::<f64>().ok()? * factor).round();
    (bytes >= 1.0).then_some(bytes as u64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_have_their_kubernetes_values() {
        for (text, bytes) in
            [("1Gi", 1 << 30), ("1.5Ki", 1536), ("1.1G", 1_100_000_000), ("12", 12), ("2e3", 2000), ("3000m", 3)]
        {
            assert_eq!(super::bytes(text), Some(bytes), "{text}");
        }
        assert_eq!(
            [super::bytes("1E"), super::bytes("1E3"), super::bytes("1Ei")],
            [1e18 as u64, 1000, 1 << 60].map(Some)
        );
        for text in ["", "0", "-1Gi", "Gi", "1GB", "1gi", "1K", "1 Gi", "1,5Gi", "inf", "NaN"] {
            assert_eq!(super::bytes(text), None, "{text}");
        }
    }
}
