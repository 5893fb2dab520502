"""A small database, for the tests of SQL tasks."""

import sqlite3
from contextlib import closing
from pathlib import Path

SCRIPT = """
CREATE TABLE maker (id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE item (name TEXT, price REAL, weight INT, "order" TEXT, maker INT REFERENCES maker(id));
INSERT INTO maker VALUES (1, 'Acme'), (2, 'Bolt');
INSERT INTO item VALUES ('nail', 0.1, 2, '7', 1), ('screw', 0.2, 3, '007', 1),
    ('hammer', 12, 900, NULL, 2), ('saw', 20, 700, NULL, 2), ('drill', 80, 1800, NULL, 2);
"""
SCHEMA = 'maker(id, name)\nitem(name, price, weight, "order", maker -> maker.id)'


def make(name="shop.db", script=SCRIPT):
    with closing(sqlite3.connect(name)) as database:
        database.executescript(script)
    return str(Path(name).resolve())
