//! Tables and trees.

use super::line::Line;

/// Columns three spaces apart, as kubectl's are.
pub fn table(rows: Vec<Vec<Line>>) -> Vec<Line> {
    let width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(Line::width).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let join = |row: Vec<Line>| {
        let (mut line, mut gap) = (Line::default(), 0);
        for (cell, width) in row.into_iter().zip(&widths) {
            line = line.and(" ".repeat(gap));
            gap = width - cell.width() + 3;
            line = line.and(cell);
        }
        line
    };
    rows.into_iter().map(join).collect()
}

pub struct Tree {
    line: Line,
    branches: Vec<Tree>,
}

impl Tree {
    pub fn new(line: impl Into<Line>, branches: impl IntoIterator<Item = Tree>) -> Tree {
        Tree { line: line.into(), branches: branches.into_iter().collect() }
    }

    pub fn lines(self) -> Vec<Line> {
        let (mut lines, count) = (vec![self.line], self.branches.len());
        for (index, branch) in self.branches.into_iter().enumerate() {
            let (first, rest) = if index + 1 == count { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            let margins = [first].into_iter().chain(std::iter::repeat(rest));
            lines.extend(margins.zip(branch.lines()).map(|(margin, line)| Line::from(margin).and(line)));
        }
        lines
    }
}
