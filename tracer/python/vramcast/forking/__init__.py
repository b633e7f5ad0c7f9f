"""Lets the runs of one vramcast command share their imports, which are most of a short run's time.

A *server* is a Python that has imported installed libraries, and nothing of the user's. Every
Python of a traced command starts as usual. Before its first line it looks for a server that was
started as it was, hands a fork of that its arguments, variables and descriptors, and *stands in*
for the fork: it passes signals on, and ends as the fork does. So shell scripts and launchers need
nothing special. The fork leaves the server's file layer and joins the run's.

The fork must do what a fresh process would, yet an import depends on what the program did before
it. So the server keeps a *journal* of each module's import: what it read (variables, files, the
current folder, the search path), what it wrote and printed, and which modules it needed. In the
fork all these modules are hidden at first. When the program imports one, its journal is *replayed*:
each read is checked against the process as it is now, and each write is made. If a read differs, or
the program has replaced a library's function, the fork abandons the run and the launcher starts it
afresh. It does the same if CUDA starts before the program has asked for every package in the
server. A server in turn refuses an import that a fork could not inherit: one that touches CUDA,
reads the arguments, draws random numbers, or leaves a thread, a descriptor or a file behind.

A program's first run is forked from a server that holds PyTorch alone. It notes what else it
imports, and for later runs that server is forked to import those too.

What is assumed: a package's own parts may be imported in any order, and an import that changes
another library's classes does no harm by coming before the program's first line.

    finding   which server a process can use, and starting it
    programs  what to import ahead for each program
    stand_in  the process that the command started
    server    the process that imports and forks
    journal   what each import did; `limits` is what it may not do
    takeover  the fork, as it becomes the program
    replay    its hidden modules; `surroundings` and `bindings` are what they are checked against
    listening how it learns that CUDA has started, and that the recording ends
    native    the calls into the launcher and the preloaded library

tracer/launcher/server_keeper.cpp holds the servers, for as long as the command lasts.
"""

from __future__ import annotations

import os
import sys


def enter() -> bool:
    """Called as Python starts. Says whether this is a server; in a stand-in it never returns."""
    if "VRAMCAST_SERVER" in os.environ:
        from vramcast.forking import server

        server.prepare()
        return True
    if os.environ.get("VRAMCAST_SERVERS"):
        from vramcast.forking.invocation import invocation

        # The program could not shadow a module that the code from here on has imported.
        if (started := invocation()) and not started.shadows(sys.stdlib_module_names):
            from vramcast.forking import stand_in

            stand_in.fork_if_possible(started)
    return False
