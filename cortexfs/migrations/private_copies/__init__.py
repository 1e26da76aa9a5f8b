"""Convert private copies from format 1 to format 2.

A copy of format 1 is a layer, with a stored base for each path in it. As an overlay, it shows the
real tree wherever it has nothing. As a full copy, it has every file. In format 2, a copy is a whole
folder with one checkpoint as its base.

So an overlay starts as a new copy of the real tree, and a full copy as an empty one. The layer is
laid over that folder, and its bases over that checkpoint. A base that is in doubt becomes one that
conflicts, since a wrong one would revert an edit of the user's.

The agent wrote the layer. No link in it is followed, and no git runs in it.
"""
