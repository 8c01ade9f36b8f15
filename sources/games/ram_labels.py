"""Where each game keeps its state in the console's 128 bytes of RAM.

The addresses and categories are the AtariARI annotations (Anand et al. 2019;
mila-iqia/atari-representation-learning at a06f52c; MIT licence, copyright 2019 Ankesh Anand).
In the table, `name=3-5,9` stands for `name_0` to `name_3`, at bytes 3, 4, 5 and 9.
"""

from typing import NamedTuple

SMALL, AGENT, OTHER = "small object", "agent", "other object"
DISPLAY, MISC, NONE = "score, clock, lives", "miscellaneous", ""

_TABLE = {
    "asteroids": {
        AGENT: "player_x=73 player_y=74",
        DISPLAY: "num_lives_direction=60 player_score_high=61 player_score_low=62",
        MISC: "num_lives_direction=60 player_missile1_direction=89 player_missile2_direction=90",
        SMALL: "player_missile_x1=83 player_missile_x2=84 player_missile_y1=86 "
        "player_missile_y2=87",
        OTHER: "enemy_asteroids_y=3-9,12-19 enemy_asteroids_x=21-27,30-37",
    },
    "berzerk": {
        AGENT: "player_x=19 player_y=11",
        MISC: "player_direction=14 player_missile_direction=21 robot_missile_direction=26 "
        "robots_killed_count=91 game_level=92",
        SMALL: "player_missile_x=22 player_missile_y=23 robot_missile_x=29 robot_missile_y=30",
        DISPLAY: "num_lives=90 player_score=93-95",
        OTHER: "enemy_evilOtto_x=46 enemy_evilOtto_y=89 enemy_robots_x=65-72 enemy_robots_y=56-64",
    },
    "bowling": {
        SMALL: "ball_x=30 ball_y=41",
        AGENT: "player_x=29 player_y=40",
        DISPLAY: "frame_number_display=36 score=33",
        MISC: "pin_existence=57-66",
    },
    "boxing": {
        AGENT: "player_x=32 player_y=34",
        OTHER: "enemy_x=33 enemy_y=35",
        DISPLAY: "enemy_score=19 clock=17 player_score=18",
    },
    "breakout": {
        SMALL: "ball_x=99 ball_y=101",
        AGENT: "player_x=72",
        MISC: "blocks_hit_count=77 block_bit_map=0-29",
        DISPLAY: "score=84",
    },
    "demon_attack": {
        MISC: "level=62",
        AGENT: "player_x=22",
        OTHER: "enemy_x1=17 enemy_x2=18 enemy_x3=19 enemy_y1=69 enemy_y2=70 enemy_y3=71",
        SMALL: "missile_y=21",
        DISPLAY: "num_lives=114",
    },
    "freeway": {
        AGENT: "player_y=14",
        DISPLAY: "score=103",
        OTHER: "enemy_car_x=108-117",
    },
    "frostbite": {
        OTHER: "top_row_iceflow_x=34 second_row_iceflow_x=33 third_row_iceflow_x=32 "
        "fourth_row_iceflow_x=31 enemy_bear_x=104 enemy_x=84-87",
        DISPLAY: "num_lives=76 score=72-74",
        MISC: "igloo_blocks_count=77 player_direction=4",
        AGENT: "player_x=102 player_y=100",
    },
    "hero": {
        AGENT: "player_x=27 player_y=31",
        DISPLAY: "power_meter=43 score=56-57",
        MISC: "room_number=28 level_number=117 dynamite_count=50",
    },
    "montezuma_revenge": {
        MISC: "room_number=3 player_direction=52 level=57 items_in_inventory_count=61 "
        "room_state=62",
        AGENT: "player_x=42 player_y=43",
        OTHER: "enemy_skull_x=47 enemy_skull_y=46 key_monster_x=44 key_monster_y=45",
        DISPLAY: "num_lives=58 score=19-21",
    },
    "ms_pacman": {
        OTHER: "enemy_sue_x=6 enemy_inky_x=7 enemy_pinky_x=8 enemy_blinky_x=9 enemy_sue_y=12 "
        "enemy_inky_y=13 enemy_pinky_y=14 enemy_blinky_y=15 fruit_x=11 fruit_y=17",
        AGENT: "player_x=10 player_y=16",
        MISC: "ghosts_count=19 player_direction=56 dots_eaten_count=119",
        DISPLAY: "player_score=120 num_lives=123",
    },
    "pitfall": {
        AGENT: "player_x=97 player_y=105",
        OTHER: "enemy_logs_x=98 enemy_scorpion_x=99 bottom_of_rope_y=18",
        DISPLAY: "clock_sec=89 clock_min=88",
    },
    "pong": {
        AGENT: "player_y=51 player_x=46",
        OTHER: "enemy_y=50 enemy_x=45",
        SMALL: "ball_x=49 ball_y=54",
        DISPLAY: "enemy_score=13 player_score=14",
    },
    "private_eye": {
        AGENT: "player_x=63 player_y=86",
        MISC: "room_number=92 player_direction=58",
        OTHER: "dove_x=48 dove_y=39",
        DISPLAY: "clock=67,69 score=73-74",
    },
    "qbert": {
        AGENT: "player_x=43 player_y=67 player_column=35",
        OTHER: "red_enemy_column=69 green_enemy_column=105",
        DISPLAY: "score=89-91",
        NONE: "tile_color=21,52,54,83,85,87,98,100,102,104,1,3,5,7,9,32,34,36,38,40,42",
    },
    "riverraid": {
        AGENT: "player_x=51",
        SMALL: "missile_x=117 missile_y=50",
        DISPLAY: "fuel_meter_high=55 fuel_meter_low=56",
    },
    "seaquest": {
        AGENT: "player_x=70 player_y=97",
        MISC: "player_direction=86 player_missile_direction=87 divers_collected_count=62",
        DISPLAY: "oxygen_meter_value=102 num_lives=59 score=57-58",
        SMALL: "player_missile_x=103 diver_or_enemy_missile_x=71-74",
        OTHER: "enemy_obstacle_x=30-33",
    },
    "space_invaders": {
        MISC: "invaders_left_count=17",
        DISPLAY: "player_score=104 num_lives=73",
        AGENT: "player_x=28",
        OTHER: "enemies_x=26 enemies_y=24",
        SMALL: "missiles_y=9",
    },
    "tennis": {
        OTHER: "enemy_x=27 enemy_y=25",
        DISPLAY: "enemy_score=70 player_score=69",
        SMALL: "ball_x=16 ball_y=17",
        AGENT: "player_x=26 player_y=24",
    },
    "venture": {
        OTHER: "sprite0_y=20 sprite1_y=21 sprite2_y=22 sprite3_y=23 sprite4_y=24 sprite5_y=25 "
        "sprite0_x=79 sprite1_x=80 sprite2_x=81 sprite3_x=82 sprite4_x=83 sprite5_x=84",
        AGENT: "player_x=85 player_y=26",
        MISC: "current_room=90",
        DISPLAY: "num_lives=70 score_1_2=71 score_3_4=72",
    },
    "video_pinball": {
        SMALL: "ball_x=67 ball_y=68",
        AGENT: "player_left_paddle_y=98 player_right_paddle_y=102",
        DISPLAY: "score_1=48 score_2=50",
    },
    "yars_revenge": {
        AGENT: "player_x=32 player_y=31",
        SMALL: "player_missile_x=38 player_missile_y=37 enemy_missile_x=47 enemy_missile_y=46",
        OTHER: "enemy_x=43 enemy_y=42",
    },
}
GAMES = tuple(_TABLE)
"""The 22 games whose state is labelled."""


class Variable(NamedTuple):
    """A byte of a game's RAM whose meaning is known."""

    address: int
    categories: tuple[str, ...]
    """Usually one. A variable with none is left out of the game's score."""


def ram_variables(game: str) -> dict[str, Variable]:
    """The labelled bytes of a game by name: none, unless it is one of `GAMES`."""
    variables: dict[str, Variable] = {}
    for category, entries in _TABLE.get(game, {}).items():
        for entry in entries.split():
            stem, spans = entry.split("=")
            ends = [span.split("-") for span in spans.split(",")]
            addresses = [at for end in ends for at in range(int(end[0]), int(end[-1]) + 1)]
            for number, address in enumerate(addresses):
                name = f"{stem}_{number}" if len(addresses) > 1 else stem
                earlier = variables[name].categories if name in variables else ()
                variables[name] = Variable(address, (*earlier, category) if category else ())
    return variables
