"""The self-check's child with a faulty driver. Arguments: pairs of a fault and a pattern for "runtime tile".

Its survey is one small product, so that a test is quick.
"""

import dataclasses
import itertools
import os
import re
import sys
import threading

from port.gpu import Device
from port.gpu.dry import Dry
from port.selfcheck import examiner, survey

FAULTS = dict(zip(sys.argv[1::2], sys.argv[2::2], strict=True))
SUBMIT, DEMANDS = Device.submit, survey.demands


def submit(device, dispatch):
    name = f"{device.adapter.runtime} {dispatch.defines.get('tile')}"
    faults = [fault for fault, pattern in FAULTS.items() if re.search(pattern, name)]
    if "abort" in faults and device.executor.compiles:  # as a driver's compiler would
        os.abort()
    if "hang" in faults and not isinstance(device.executor, Dry):
        threading.Event().wait()
    if "wrong" in faults:
        dispatch = dataclasses.replace(dispatch, params={**dispatch.params, "scale": 1.05})
    SUBMIT(device, dispatch)


Device.submit = submit
survey.demands = lambda *arguments: itertools.islice(DEMANDS(*arguments), 1)
examiner.main()
