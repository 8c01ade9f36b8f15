import laspy
import numpy as np
import pypcd4
import pytest
from graph_kit import run_to_end
from points_kit import write_kitti
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore
from scipy.spatial import cKDTree

from ranvier.pipeline import Graph, InputError, Map, Notice
from ranvier.pipeline.testing import drive
from ranvier.sinks import Actuator
from ranvier.sources import CloudFiles, read_clouds

XYZ = np.arange(18, dtype=np.float32).reshape(6, 3) / 4
MAP = XYZ / np.float64(25) + (770500, 6277500, 20)
HEADER = "VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 3\nHEIGHT 2\n"
TEXT = HEADER + "POINTS 6\nDATA ascii\n" + "".join(f"{x} {y} {z}\n" for x, y, z in XYZ)
CLOUD = "sensor_msgs/msg/PointCloud2"


class Lamp(Actuator):
    def apply(self, command):
        pass

    def make_safe(self):
        pass


def write_las(path, xyz):
    las = laspy.create(point_format=6)
    las.header.scales, las.header.offsets = [0.001] * 3, [770000, 6277000, 0]
    las.xyz = xyz
    las.classification = np.full(len(xyz), 2)
    las.write(path)


def write_pcd(path, xyz, encoding="binary"):
    cloud = pypcd4.PointCloud.from_points(xyz, tuple("xyz"), [xyz.dtype] * 3)
    cloud.save(path, pypcd4.Encoding(encoding))


def write_bag(path, layouts, topics=("/points",)):
    """`layouts` are (data, fields, height, width, point_step, row_step, is_bigendian)."""
    is_old = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if is_old else Stores.ROS2_HUMBLE)
    kinds = {name.rpartition("/")[2]: kind for name, kind in store.types.items()}
    plugin = rosbag2.StoragePlugin["MCAP" if "mcap" in path.name else "SQLITE3"]
    bag = rosbag1.Writer(path) if is_old else rosbag2.Writer(path, version=9, storage_plugin=plugin)
    with bag:
        for topic in topics:
            connection = bag.add_connection(topic, CLOUD, typestore=store)
            for n, (data, fields, height, width, step, row_step, is_big) in enumerate(layouts):
                time = store.types["builtin_interfaces/msg/Time"](7 + n, 500_000_000)
                header = store.types["std_msgs/msg/Header"](*[n] * is_old, time, "lidar")
                listed = [kinds["PointField"](*field, 1) for field in fields]
                raw = np.frombuffer(data, "u1")
                message = store.types[CLOUD](
                    header, height, width, listed, is_big, step, row_step, raw, False
                )
                serialise = store.serialize_ros1 if is_old else store.serialize_cdr
                bag.write(connection, n + 1, serialise(message, CLOUD))
    return path


def layout(xyz=XYZ, *, step=None, offsets=None, height=1, row_padding=0, order="<"):
    size, code = xyz.itemsize, {4: 7, 8: 8}[xyz.itemsize]
    offsets, step = offsets or (0, size, 2 * size), step or 3 * size
    formats = [f"{order}f{size}"] * 3
    kind = {"names": list("xyz"), "formats": formats, "offsets": offsets, "itemsize": step}
    rows = np.full(len(xyz) * step, 0x7F, "u1").view(kind)
    rows["x"], rows["y"], rows["z"] = xyz.T
    lines = rows.view("u1").reshape(height, len(xyz) * step // height)
    data = b"".join(line.tobytes() + b"\x7f" * row_padding for line in lines)
    fields = [(name, offset, code) for name, offset in zip("xyz", offsets, strict=True)]
    return data, fields, height, len(xyz) // height, step, len(data) // height, order == ">"


@pytest.mark.parametrize("name", ["one.bag", "two", "two_mcap"])
def test_point_cloud_2_layouts(tmp_path, name):
    faults = {
        "padding in point_step": layout(step=32),
        "fields out of offset order": layout(step=17, offsets=(13, 0, 5)),
        "an organised cloud": layout(height=3),
        "padding after each row": layout(step=16, height=2, row_padding=5),
        "big-endian": layout(order=">"),
    }
    path = write_bag(tmp_path / name, [*faults.values(), layout(MAP), layout(XYZ[:0])])
    *clouds, mapped, empty = read_clouds(path)
    for fault, cloud in zip(faults, clouds, strict=True):
        assert np.array_equal(cloud.points, XYZ), fault
    assert np.allclose(mapped.points + np.array(mapped.origin), MAP, rtol=0, atol=1e-4)
    assert (len(empty), empty.index, empty.time) == (0, 6, 13.5)
    assert empty.name == f"{path.stem}_000006"

    file = path if path.is_file() else next(path.glob(f"{name}*"))
    assert len(list(read_clouds(file))) == 7
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(InputError, match=f"{name}.* is cut short"):
        list(read_clouds(path))


def test_bag_topics_and_short_messages(tmp_path):
    data, *rest = layout()
    path = write_bag(tmp_path / "a.bag", [layout(), (data[:-1], *rest)], ["/front", "/rear"])
    with pytest.raises(InputError, match="give one of /front, /rear"):
        next(read_clouds(path))
    with pytest.raises(InputError, match="Did you mean '/rear'"):
        next(read_clouds(path, topic="/raer"))
    clouds = read_clouds(path, topic="rear")
    assert len(next(clouds)) == 6
    with pytest.raises(InputError, match=r"a\.bag: scan 1 .* cut short"):
        next(clouds)


@pytest.mark.parametrize("name", ["tile.las", "tile.LAZ", "tile.pcd", "text.pcd"])
def test_map_coordinates_keep_their_millimetres(tmp_path, name):
    if name == "text.pcd":
        rows = "".join(f"{x} {y} {z}\n" for x, y, z in MAP)
        (tmp_path / name).write_text(HEADER + "DATA ascii\n" + rows)
    else:
        (write_pcd if name.endswith("pcd") else write_las)(tmp_path / name, MAP)
    (cloud,) = read_clouds(tmp_path / name)
    assert np.allclose(cloud.points + np.array(cloud.origin), MAP, rtol=0, atol=1e-4)


WRITERS = {
    "a.bin": write_kitti,
    "binary.pcd": write_pcd,
    "ascii.pcd": lambda path, xyz: write_pcd(path, xyz, "ascii"),
    "packed.pcd": lambda path, xyz: write_pcd(path, xyz, "binary_compressed"),
    "a.las": write_las,
    "a.laz": write_las,
}


@pytest.mark.parametrize("name", WRITERS)
def test_an_empty_scan_reads_and_a_truncated_one_is_named(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path, MAP[:0])
    assert [len(cloud) for cloud in read_clouds(path)] == [0]
    WRITERS[name](path, MAP.repeat(20, axis=0))
    assert [len(cloud) for cloud in read_clouds(path)] == [120]
    whole = path.read_bytes()
    for kept in (len(whole) - 24, len(whole) - 30, len(whole) - 60, 41):
        path.write_bytes(whole[:kept])
        with pytest.raises(InputError, match=f"{name} cannot be read: it is cut short"):
            list(read_clouds(path))


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", "\r\n"),
        "\ufeff" + TEXT.removeprefix("VERSION .7\n"),
        TEXT.replace(" ", " \t").replace("\n", " \n\n"),
        TEXT.replace("COUNT 1 1 1\n", "").replace(".7\n", ".5\n"),
        TEXT.replace("POINTS 6\n", "# Gelände\n"),
    ],
)
def test_pcd_text_as_people_save_it(tmp_path, text):
    (tmp_path / "a.pcd").write_bytes(text.encode())
    assert np.array_equal(next(read_clouds(tmp_path / "a.pcd")).points, XYZ)


def test_an_organised_pcd_that_counts_only_its_width_is_refused(tmp_path):
    (tmp_path / "a.pcd").write_text(TEXT.replace("POINTS 6", "POINTS 3"))
    with pytest.raises(InputError, match="states 3 points, but 3×2"):
        next(read_clouds(tmp_path / "a.pcd"))


def test_a_folder_plays_in_natural_order(tmp_path):
    for name in ("scan10.bin", "scan2.bin", "scan1.bin", "scan3.bin", "._scan1.bin", "a.label"):
        write_kitti(tmp_path / name, XYZ)
    assert [c.name for c in read_clouds(tmp_path)] == ["scan1", "scan2", "scan3", "scan10"]
    with pytest.raises(InputError, match="are for bags"):
        next(read_clouds(tmp_path, topic="/points"))
    write_pcd(tmp_path / "scan2.pcd", XYZ)
    with pytest.raises(InputError, match="one scan twice"):
        next(read_clouds(tmp_path))


def test_pcl_edge_cases(shared_data):
    with pytest.warns(Notice, match="left out: intensity"):
        clouds = {c.name: c for c in read_clouds(shared_data / "lidar/open/pcd_cases")}
    assert [len(cloud) for cloud in clouds.values()] == [8, 8, 0, 213, 8]
    for name in ("ascii_multi_count", "ascii_organized", "binary_compressed_organized"):
        assert clouds[name].points.tolist() == [list(corner) for corner in np.ndindex(2, 2, 2)]
    assert not clouds["ascii_with_underscore"].fields


def test_real_packets_decode_as_another_driver_decodes_them(shared_data):
    *_, last = clouds = list(read_clouds(shared_data / "lidar/open/nebula/vlp16_bag"))
    (reference,) = read_clouds(shared_data / "lidar/open/nebula/vlp16_decoded.pcd")
    assert np.allclose(np.diff([cloud.time for cloud in clouds]), [0.1] * 3, atol=0.001)
    assert len(last) == pytest.approx(len(reference), rel=0.01)
    assert np.percentile(cKDTree(last.points).query(reference.points)[0], 99) < 0.03


def test_paced_scans_are_timed_and_files_of_other_kinds_are_told_of(tmp_path):
    for name in ("0.bin", "1.bin", "2.ply"):
        write_kitti(tmp_path / name, XYZ)
    with pytest.warns(Notice, match="2.ply"), drive(CloudFiles(tmp_path, rate=20)) as driver:
        driver.tick(2)
    assert [cloud.time for cloud in driver.take("clouds")] == [0, 0.05]


def test_stored_scans_are_too_old_to_fire(tmp_path):
    write_kitti(tmp_path / "0.bin", XYZ)
    graph, lamp = Graph(), Lamp(log=tmp_path / "log.csv", deadline=600)
    count = graph.add("count", Map(len))
    graph.connect(graph.add("scans", CloudFiles(tmp_path)).clouds, count.inp)
    graph.connect(count.out, graph.add("lamp", lamp).commands)
    with pytest.warns(Notice):
        _, outcomes = run_to_end(graph, "inline", lamp.outcomes)
    assert [each.reason for each in outcomes if each.result != "safe"] == ["deadline"]
