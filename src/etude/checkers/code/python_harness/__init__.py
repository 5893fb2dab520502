"""Runs inside the sandbox, under the system's Python 3.9 or later, and imports nothing of etude.

The tests run in one process (`judge`), and the reply's code in another (`solution`). They call each
other over a pair of pipes (`peer`). Data is copied (`forms`, `messages`). Any other object stays
where it is, with a proxy on the other side (`proxies`, `lending`).
"""
