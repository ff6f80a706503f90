import csv
import io

import pytest

from sensorfit.tables.spreadsheet import csv_lines


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+A1", "@SUM(A1)", " =1", "\t=1", "\r=1", "a;=1", "a\n=1", '"=1'])
def test_no_text_starts_a_formula_whatever_separator_the_spreadsheet_expects(text):
    written = csv_lines([["first", text], [text, "last"]])
    for separator in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(written, newline=""), delimiter=separator) for cell in row]
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


def test_numbers_and_ordinary_text_stay_as_they_are():
    assert (
        csv_lines([["roof-1, east", -0.1 - 0.2, -3, None, float("nan")]])
        == '"roof-1, east",-0.30000000000000004,-3,,\r\n'
    )
