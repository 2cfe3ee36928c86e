//! A line plot as SVG, with both axes starting at zero.

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 400.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = WIDTH - 120.0;
const TOP: f64 = 56.0;
const BOTTOM: f64 = HEIGHT - 56.0;

pub struct Line {
    pub name: &'static str,
    pub colour: &'static str,
    pub points: Vec<(f64, f64)>,
}

pub fn draw(title: &str, x_title: &str, lines: &[Line]) -> String {
    let points = || lines.iter().flat_map(|line| &line.points);
    let x_ticks = ticks(points().map(|point| point.0).fold(1.0, f64::max));
    let y_ticks = ticks(points().map(|point| point.1).fold(1.0, f64::max));
    let x = |value: f64| LEFT + (RIGHT - LEFT) * value / x_ticks[x_ticks.len() - 1];
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / y_ticks[y_ticks.len() - 1];

    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13" role="img">"#
        ),
        format!("<title>{title}</title>"),
        // Its own background keeps it readable on a dark page.
        format!(r#"<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>"#),
        format!(r#"<text x="{LEFT}" y="26" font-size="16" font-weight="bold">{title}</text>"#),
        label(
            (LEFT + RIGHT) / 2.0,
            HEIGHT - 12.0,
            "middle",
            "#444",
            x_title,
        ),
    ];
    for &tick in &y_ticks {
        parts.push(format!(
            r##"<path d="M{LEFT} {:.1}H{RIGHT}" stroke="#ddd"/>"##,
            y(tick)
        ));
        parts.push(label(
            LEFT - 8.0,
            y(tick) + 4.0,
            "end",
            "#444",
            &tick.to_string(),
        ));
    }
    parts.extend(
        x_ticks
            .iter()
            .map(|&tick| label(x(tick), BOTTOM + 20.0, "middle", "#444", &tick.to_string())),
    );
    for Line {
        name,
        colour,
        points,
    } in lines
    {
        let path: Vec<String> = points
            .iter()
            .map(|point| format!("{:.1},{:.1}", x(point.0), y(point.1)))
            .collect();
        parts.push(format!(
            r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="2"/>"#,
            path.join(" ")
        ));
        for (index, &(size, value)) in points.iter().enumerate() {
            parts.push(format!(
                r#"<circle cx="{:.1}" cy="{:.1}" r="3.5" fill="{colour}"/>"#,
                x(size),
                y(value)
            ));
            // The lines begin too close together for their first values to be legible.
            if index > 0 {
                parts.push(label(
                    x(size),
                    y(value) - 9.0,
                    "middle",
                    colour,
                    &format!("{value:.1}"),
                ));
            }
        }
        parts.extend(
            points
                .last()
                .map(|&(size, value)| label(x(size) + 18.0, y(value) + 4.0, "start", colour, name)),
        );
    }
    parts.push("</svg>\n".to_owned());
    parts.join("\n")
}

fn label(x: f64, y: f64, anchor: &str, colour: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{colour}">{text}</text>"#)
}

/// A few round values, from zero to at least `highest`.
fn ticks(highest: f64) -> Vec<f64> {
    let magnitude = 10_f64.powf((highest / 6.0).log10().floor().max(0.0));
    let steps = [1.0, 2.0, 5.0].map(|factor| factor * magnitude);
    let step = steps
        .into_iter()
        .find(|step| highest / step <= 6.0)
        .unwrap_or(10.0 * magnitude);
    (0..=(highest / step).ceil() as u32)
        .map(|index| f64::from(index) * step)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::ticks;

    #[test]
    fn ticks_are_round_and_cover_the_highest_value() {
        assert_eq!(ticks(1.6), [0.0, 1.0, 2.0]);
        assert_eq!(ticks(201.0), [0.0, 50.0, 100.0, 150.0, 200.0, 250.0]);
        assert_eq!(
            ticks(1200.0),
            [0.0, 200.0, 400.0, 600.0, 800.0, 1000.0, 1200.0]
        );
    }
}
