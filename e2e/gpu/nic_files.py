"""What a ConnectX card shows in /sys and /dev, as far as NCCL and the agent read it."""

from pathlib import Path

# In a PCI domain that no machine has. A node's NICs are the ports of one card, which NCCL fuses.
BRIDGE, BUS = "devices/pci00fe:00/00fe:00:01.0", "00fe:01"
PCIE = {
    "max_link_speed": "32.0 GT/s PCIe",
    "current_link_speed": "32.0 GT/s PCIe",
    "max_link_width": "16",
    "current_link_width": "16",
}
CARD = {
    "class": "0x020700",
    "vendor": "0x15b3",
    "device": "0x1021",
    "subsystem_vendor": "0x15b3",
    "subsystem_device": "0x0041",
}
COUNTERS = ["port_xmit_data", "port_rcv_data", "port_xmit_wait", "symbol_error", "port_rcv_errors", "link_downed"]


def name_of(number: int) -> str:
    return f"mlx5_{number}"


def _write(folder: Path, files: dict[str, str]) -> None:
    """A reader never sees half a file."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / ".new").write_text(f"{text}\n")
        (folder / ".new").replace(folder / name)


def _link(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.is_symlink():
        path.symlink_to(target)


def add_nic(root: Path, number: int, mbit: int) -> None:
    sysfs, name, address = root / "sys", name_of(number), f"{BUS}:00.{number}"
    function = f"{BRIDGE}/{address}"
    numa_node = next((file.read_text().strip() for file in Path("/sys/bus/pci/devices").glob("*/numa_node")), "-1")
    _write(sysfs / BRIDGE, PCIE)
    _write(sysfs / function, CARD | PCIE | {"numa_node": numa_node})
    _link(sysfs / function / "subsystem", "/sys/bus/pci")
    # NCCL finds a PCI device by way of its bus.
    _write(sysfs / BRIDGE / "pci_bus" / BUS, {})
    _link(sysfs / "class/pci_bus" / BUS, f"../../{BRIDGE}/pci_bus/{BUS}")

    for kind, device in (("infiniband", name), ("infiniband_verbs", f"uverbs{number}")):
        _link(sysfs / function / kind / device / "device", f"../../../{address}")
        _link(sysfs / "class" / kind / device, f"../../{function}/{kind}/{device}")
    _write(sysfs / f"class/infiniband_verbs/uverbs{number}", {"ibdev": name})
    _write(root / "dev/infiniband", {f"uverbs{number}": ""})

    port, rate = sysfs / "class/infiniband" / name / "ports/1", f"{mbit / 1000:g} Gb/sec (1X)"
    _write(port, {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "link_layer": "InfiniBand", "rate": rate})
    _write(port / "counters", dict.fromkeys(COUNTERS, "0"))


def count_traffic(root: Path, number: int, sent_bytes: int, received_bytes: int) -> None:
    """These counters are in words of four bytes."""
    counters = root / "sys/class/infiniband" / name_of(number) / "ports/1/counters"
    _write(counters, {"port_xmit_data": str(sent_bytes // 4), "port_rcv_data": str(received_bytes // 4)})
