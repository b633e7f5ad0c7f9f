"""`--steps auto`: takes a program toward its end, passing over the turns of its loops that repeat.

Running every step is too slow, and stopping early misses validation, later epochs and all that a
program does at some step. So the loops themselves are moved forward, whoever wrote them.

At each *beat*, which is the end of a step or of a pass through a model, the loops on Python's stack
are looked up. A loop goes in *rounds*: the turns that make one optimizer step, or a single turn.
Once its rounds repeat, it is moved on by many at once. Its iterator is advanced, and so is each
*counter* that the program can reach: a number, a list's length or a loader's position that has
moved alike in each round. The program then goes on as if those rounds had run.

How far a loop may be moved is learnt from the program. For a round its counters are replaced by
numbers that note what is asked of them, such as `step % 500 == 0` or `epoch >= 90`. The rounds in
which an answer would change are run for real. So are the largest batches of the data, and the last
rounds. A loop whose memory piles up, or whose sizes keep changing, is run for real while the budget
allows; what is left of it then goes into the trace, as a doubt.

What is assumed: whatever sets a late event off is a counter, the data or a random draw, and not the
clock; and a round that is passed over would change nothing but its counters. If a program fails
after its loops were moved, the launcher runs it again and moves none.

    tour        the beats, the budget, and what the trace says was covered
    loops       when one loop is moved, and how far; `pace` is what its rounds have shown
    turns       stands in for a `for` loop's iterator
    frames      the loops in a frame, and its variables
    counters    finds and moves them; `piles` does so for what is kept, `tallies` within tensors
    watching    the numbers that note questions; `calendar` says when the answers change
    loaders     a DataLoader's position and its largest batches; `survey` and `streams` find those
    tables      the turns at which a list or an array that the loop reads is at its extreme
    outlines    the sizes of a batch
    budget      time, or work where the answer must repeat
"""
