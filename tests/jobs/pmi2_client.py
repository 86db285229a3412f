"""Uses Slurm's PMI-2 library as an MPI would. A rank prints what the next has put, and its node's even rank."""

import ctypes

pmi = ctypes.CDLL("libpmi2.so.0")
spawned, size, rank, program, number = (ctypes.c_int() for _ in range(5))
job, address, even, mapping = (ctypes.create_string_buffer(1024) for _ in range(4))

assert pmi.PMI2_Init(*map(ctypes.byref, (spawned, size, rank, program))) == 0
assert pmi.PMI2_Job_GetId(job, len(job)) == 0
assert pmi.PMI2_KVS_Put(b"address-%d" % rank.value, b"port=%d of a rank" % rank.value) == 0
assert pmi.PMI2_KVS_Fence() == 0
key = b"address-%d" % ((rank.value + 1) % size.value)
assert pmi.PMI2_KVS_Get(job, -1, key, address, len(address), ctypes.byref(number)) == 0
if rank.value % 2 == 0:
    assert pmi.PMI2_Info_PutNodeAttr(b"even", b"%d" % rank.value) == 0
assert pmi.PMI2_Info_GetNodeAttr(b"even", even, len(even), ctypes.byref(number), 1) == 0
assert pmi.PMI2_Info_GetJobAttr(b"PMI_process_mapping", mapping, len(mapping), ctypes.byref(number)) == 0
print(b", ".join([address.value, even.value, mapping.value]).decode())
assert pmi.PMI2_Finalize() == 0
