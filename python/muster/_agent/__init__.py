"""The parts of `torchrun --rdzv-backend=muster`. Only ../_torchrun.py imports PyTorch.

An agent runs workers only under a lease. The job's record, which is a key at the store, names the
attempt that may run. The lease is renewed by reading that record, and also by fresh word from every
unfinished node, which travels through node 0's TCPStore. Before another attempt starts, its node 0
closes the record. It then waits until each earlier node has said that its workers are gone, or
until their leases must have ended.

These files decide, and do no I/O:

  record.py      the job's record, and when an attempt may follow another
  monitor.py     the lease and the ending of a running attempt

These files carry the decisions out:

  rendezvous.py  joins the job, and sets an attempt up
  attempt.py     the threads that feed the monitor
  store_link.py  calls to the muster store
  peer_link.py   calls to node 0's TCPStore
  keeper.py      the process that kills the workers if the agent is killed or paused
"""
