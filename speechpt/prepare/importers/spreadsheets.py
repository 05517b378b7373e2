"""Read an Excel workbook's sheets as tab-separated lines."""

import csv
import datetime
import io
import zipfile
from contextlib import closing
from pathlib import Path

from speechpt.errors import UserError
from speechpt.util.extras import import_extra


def read_sheets(path: Path) -> dict[str, list[str]]:
    """Return a line for each row, by sheet. Empty sheets are omitted."""
    openpyxl = import_extra("openpyxl", "corpora", f"Reading {path.name}")
    sheets = {}
    try:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # some programs state too few rows
                rows = (map(_as_text, row) for row in sheet.iter_rows(values_only=True))
                csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(rows)
                if text.getvalue().strip():
                    sheets[sheet.title] = text.getvalue().split("\n")
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UserError(f"{path} cannot be read as a workbook ({error}). Save it again, as xlsx or CSV.") from None
    return sheets


def _as_text(cell: object) -> str:
    if isinstance(cell, datetime.timedelta):
        return str(cell.total_seconds())
    return "" if cell is None else " ".join(str(cell).splitlines())
