"""Private copies of a workspace: making one, reviewing it, and merging in either direction.

A copy is a folder and a base. The base is a checkpoint of the real tree, stored when the copy is
made, and the folder starts as exactly that checkpoint. From then on:

- The copy's change is the difference between the base and the folder. The real tree plays no part.
- An apply merges that change into the real tree, and moves the base by what it has written.
- A sync merges the difference between the base and the real tree into the folder, and moves the
  base to the real tree.

The agent writes the folder and the copy's git directory. So no link in them is followed, and git
reads them only in a sandbox (`repository`). Locks are taken in this order: the copy's folder, its
database, the real tree's checkpoints, the workspace's base store.
"""
