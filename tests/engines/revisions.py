"""Makes a bundle pass for one that another release wrote."""

import msgspec

from talkport.engines.bundle import open_bundle, write_manifest


def relabelled(folder, **fields):
    write_manifest(folder, msgspec.structs.replace(open_bundle(folder).manifest, **fields))
    return folder
