"""Made-up scenes and packets for the point cloud tests."""

import socket
import struct

import numpy as np

from ranvier.pipeline import Cloud


def flat(x, y):
    return 0 * x


def block(random, centre, size, count=300):
    return np.add(centre, random.uniform(-0.5, 0.5, (count, 3)) * size)


def street(terrain=flat, car_at=5.0, reach=20, seed=0):
    """Points of the ground, then of a car 0.4 m above it, and which are ground."""
    random = np.random.default_rng(seed)
    ground = block(random, (0, 0, 0), (2 * reach, 2 * reach, 0.03), 30 * reach**2)
    ground = ground[(np.abs(ground[:, :2] - (car_at, 3)) > (2, 1)).any(axis=1)]
    points = np.vstack([ground, block(random, (car_at, 3, 1.0), (4, 2, 1.2), 1500)])
    points[:, 2] += terrain(points[:, 0], points[:, 1])
    return points.astype(np.float32), np.arange(len(points)) < len(ground)


def write_kitti(path, points):
    np.column_stack([points, np.full(len(points), 0.5)]).astype("<f4").tofile(path)


def vlp16_packets(turns, began=0):
    """75 packets a turn at 10 Hz, from a VLP-16 whose every beam returns at 10 m."""
    for n in range(75 * turns):
        blocks = (
            struct.pack("<2sH", b"\xff\xee", (480 * n + 40 * b) % 36000)
            + struct.pack("<HB", 5000, 9) * 32
            for b in range(12)
        )
        time = (began + n * 4000 // 3) % 3_600_000_000
        yield b"".join(blocks) + struct.pack("<IBB", time, 0x37, 0x22)


def free_port():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def scans():
    return [Cloud(street(car_at=n / 2, reach=5)[0][::3].copy(), index=n) for n in range(4)]
