import socket
import struct
import time

import numpy as np
import pytest
from points_kit import free_port, vlp16_packets

from ranvier.pipeline import InputError, Notice
from ranvier.pipeline.base.stamp import now
from ranvier.pipeline.testing import drive
from ranvier.sources import Velodyne, read_clouds
from ranvier.sources.points import bags, datagrams

# The packets are sent at no sensor's pace.
pytestmark = pytest.mark.filterwarnings("ignore:.*The sensor's")


def replay(packets, **parameters):
    """The clouds and the packet totals of a source that is sent these over loopback."""
    port = free_port()
    with drive(Velodyne(port=port, **parameters)) as driver:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sensor:
            for packet in packets:
                sensor.sendto(packet, ("127.0.0.1", port))
                driver.tick()
        driver.finish()
        return driver.take("clouds"), driver.take("packets")[-1]


def test_real_packets_on_loopback_give_the_bags_points(shared_data):
    path = shared_data / "lidar/open/nebula/vlp16_bag"
    with bags._opened(path) as bag:
        messages = [bag.deserialize(raw, each.msgtype) for each, _, raw in bag.messages()]
    clouds, totals = replay(p.data.tobytes() for message in messages for p in message.packets)
    assert totals == {"received": 603, "lost": 0, "malformed": 0}
    assert [cloud.index for cloud in clouds] == [0, 1, 2, 3]
    live, stored = (np.vstack([c.points for c in each]) for each in (clouds, read_clouds(path)))
    assert np.allclose(live, stored, atol=0.01)


def test_lost_packets_and_turns_are_counted_across_the_hour():
    packets = list(vlp16_packets(5, began=3_599_850_000))
    del packets[150:225], packets[30:33]
    packets[5:5] = [b"hello", bytes(1206), bytes(512)]
    with pytest.warns(Notice, match="5 bytes"), pytest.warns(Notice, match="78 of the"):
        clouds, totals = replay(packets)
    assert totals == {"received": 297, "lost": 78, "malformed": 2}
    assert [(c.index, len(c) // 384) for c in clouds] == [(0, 72), (1, 75), (3, 75), (4, 75)]
    assert np.allclose(np.diff([cloud.time for cloud in clouds]), [0.1, 0.2, 0.1])
    for cloud in clouds:  # from the cloud's own time, also where the hour ends within it
        assert [cloud.fields["time"].min(), cloud.fields["time"].max()] == pytest.approx(
            [0, 0.1], abs=0.002
        )
    assert np.allclose(np.linalg.norm(clouds[0].points, axis=1), 10, atol=0.02)


def test_a_gap_that_hides_the_turns_end_still_ends_it():
    packets = list(vlp16_packets(2))
    with pytest.warns(Notice, match="90 of the"):
        clouds, totals = replay(packets[:20] + packets[110:])
    assert [(c.index, len(c) // 384) for c in clouds] == [(0, 20), (1, 40)]
    assert totals["lost"] == 90


def test_it_ends_after_so_many_scans():
    assert len(replay(vlp16_packets(4), scans=2)[0]) == 2


def test_an_unknown_sensor_is_told_of():
    with pytest.warns(Notice, match="give the sensor's model"):
        clouds, _ = replay(packet[:-1] + b"\x77" for packet in vlp16_packets(1))
    assert not clouds
    with pytest.raises(InputError, match="Did you mean 'VLP16'"):
        replay([], model="VLP-16")


def test_it_holds_a_loopback_port_and_ends_when_idle():
    port = free_port()
    with drive(Velodyne(port=port, idle=0.01)) as driver:
        assert driver.node._socket.getsockname() == ("127.0.0.1", port)
        with (
            pytest.raises(InputError, match=f"cannot listen on .*{port}"),
            drive(Velodyne(port=port)),
        ):
            pass
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sensor:
            sensor.sendto(next(vlp16_packets(1)), ("127.0.0.1", port))
        while not driver.ended:
            driver.tick()
            time.sleep(0.005)
        assert [len(cloud) for cloud in driver.take("clouds")] == [384]


def test_returns_from_beyond_200_metres_are_kept():
    near, far = struct.pack("<HB", 5000, 9), struct.pack("<HB", 60000, 9)
    as_vlp32 = (packet.replace(near, far)[:-1] + b"\x28" for packet in vlp16_packets(1))
    (cloud,), _ = replay(as_vlp32)
    assert len(cloud) == 75 * 384
    assert np.allclose(np.linalg.norm(cloud.points, axis=1), 240, atol=0.1)


@pytest.mark.parametrize("in_view", [range(10, 40), [*range(20), *range(55, 75)]])
def test_what_lies_outside_a_narrow_field_of_view_is_not_lost(in_view):
    clouds, totals = replay(p for n, p in enumerate(vlp16_packets(4)) if n % 75 in in_view)
    assert (len(clouds), totals["lost"]) == (4, 0)


@pytest.mark.parametrize("has_kernel_times", [True, False])
def test_packets_that_waited_are_as_old_as_they_are(has_kernel_times, monkeypatch):
    if not has_kernel_times:
        monkeypatch.setattr(datagrams, "_SO_TIMESTAMP", None)
    port = free_port()
    with drive(Velodyne(port=port)) as driver, socket.socket(type=socket.SOCK_DGRAM) as sensor:
        time.sleep(0.05)
        began = now()
        for packet in list(vlp16_packets(2))[65:77]:
            sensor.sendto(packet, ("127.0.0.1", port))
        ended = now()
        time.sleep(0.05)
        driver.tick()
        stamp = driver._outputs["clouds"].peek()
    assert stamp.time < ended
    assert (stamp.time > began - 0.001) == has_kernel_times
