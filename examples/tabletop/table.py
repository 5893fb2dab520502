"""A simulated table and GPT-Policy's tool protocol. It makes no claim about any real robot.

    python table.py
    etude eval picks.jsonl --environment table.py:Table --max-turns 6 --max-tokens 96

That writes tasks with a demonstration in their context. Beside them, chats.jsonl has other tasks as
a script solves them, for `etude distill`, and demos.jsonl is for `etude lab actions`.
"""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation, Slerp

HOME, DOWN = [0.3, 0.0, 0.2], [1, 0, 0, 0]
HEIGHT, LINK, SHORTEST_REACH, GRASP, NEAR, SPEED = 0.02, 0.35, 0.15, 0.02, 0.03, 0.25
RULES = """Put the cube on the goal. Reply with one JSON call a turn:
{"tool": "move_to", "pose": [x, y, z, qx, qy, qz, qw]}, in metres
{"tool": "move_eef_chunk", "poses": [POSE, ...]}
{"tool": "set_gripper", "closed": true}
{"tool": "done"} or {"tool": "give_up"}"""


class Refused(Exception):
    pass


def path_between(start, end, samples=17):
    """Straight, and turning the short way."""
    shares = np.linspace(0, 1, samples)
    turns = Slerp([0, 1], Rotation.from_quat([start[3:], end[3:]]))(shares).as_quat()
    return np.hstack([start[:3] + shares[:, None] * (end[:3] - start[:3]), turns])


def joints_for(position):
    """The base, shoulder and elbow of an arm of two links, which stands at the origin."""
    reach, flat = np.linalg.norm(position), np.hypot(*position[:2])
    if position[2] < 0 or not SHORTEST_REACH <= reach <= 2 * LINK:
        raise Refused(f"{position.round(2).tolist()} is outside the workspace")
    bend = np.arccos(reach / (2 * LINK))
    return np.arctan2(position[1], position[0]), np.arctan2(position[2], flat) + bend, -2 * bend


class Table:
    shows_pictures = False

    def reset(self, task):
        self.shows_pictures = task.fields.get("pictures", False)
        self.place(task.fields["cube"], task.fields["goal"])
        return self.look("Ready.")

    def place(self, cube, goal):
        self.pose, self.cube, self.goal = (np.array(v, float) for v in (HOME + DOWN, cube, goal))
        self.is_closed = self.is_holding = False

    def step(self, action):
        try:
            call = json.JSONDecoder().raw_decode(action[action.index("{") :])[0]
            if call["tool"] in ("done", "give_up"):  # A claim. The reward reads the world.
                return "", float(self.is_solved()), True
            said = self.run(call)
        except Refused as reason:
            said = f"Refused: {reason}."
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
            said = "Refused: that is none of the calls."
        return self.look(said), 0, False

    def run(self, call):
        if call["tool"] == "set_gripper" and isinstance(call["closed"], bool):
            self.grip(call["closed"])
            return "Done."
        if call["tool"] not in ("move_to", "move_eef_chunk"):
            raise KeyError
        poses = np.array([call["pose"]] if call["tool"] == "move_to" else call["poses"], float)
        if poses.shape[1:] != (7,) or not np.isfinite(poses).all():
            raise Refused("a pose has seven numbers")
        path = np.concatenate(list(map(path_between, [self.pose, *poses[:-1]], poses)))
        for pose in path:  # All of it is checked before anything moves.
            joints_for(pose[:3])
        seconds = np.linalg.norm(np.diff(path[:, :3], axis=0), axis=1).sum() / SPEED
        self.move(path[-1].round(3))
        error = np.linalg.norm(self.pose[:3] - poses[-1, :3])
        return f"Moved in {seconds:.1f} s, {1000 * error:.0f} mm off."

    def move(self, pose):
        self.pose = pose
        if self.is_holding:
            self.cube = pose[:3].copy()

    def grip(self, closed):
        if closed != self.is_closed:
            self.is_holding = closed and np.linalg.norm(self.pose[:3] - self.cube) <= GRASP
            self.is_closed = closed
            if not self.is_holding:
                self.cube[2] = HEIGHT

    def is_solved(self):
        return not self.is_holding and np.linalg.norm(self.cube - self.goal) <= NEAR

    def look(self, said):
        places = {"Gripper": self.pose[:3], "cube": self.cube, "goal": self.goal}
        state = ", ".join(f"{name} at {at.round(2).tolist()}" for name, at in places.items())
        text = f"{said} {state}, {'holding' if self.is_holding else 'empty'}."
        if not self.shows_pictures:
            return text
        pen = ImageDraw.Draw(picture := Image.new("RGB", (128, 128), "white"))
        marks = {"black": 3, "red": 5, "green": 8}
        for (x, y, _), colour in zip(places.values(), marks, strict=True):
            pen.circle((64 - 160 * y, 128 - 160 * x), marks[colour], outline=colour, width=2)
        return [text, picture]


def script(cube, goal):
    return [
        {"tool": "move_to", "pose": cube + DOWN},
        {"tool": "set_gripper", "closed": True},
        {"tool": "move_to", "pose": goal + DOWN},
        {"tool": "set_gripper", "closed": False},
        {"tool": "done"},
    ]


def layout(chance):
    places = chance.uniform([0.25, -0.2, HEIGHT], [0.5, 0.2, HEIGHT], (2, 3)).round(2)
    return places.tolist() if np.linalg.norm(places[0] - places[1]) > 0.1 else layout(chance)


def scripted_turns(cube, goal):
    """Each observation, and then the call that follows it."""
    table = Table()
    table.place(cube, goal)
    turns = [table.look("Ready.")]
    for call in map(json.dumps, script(cube, goal)):
        turns += [call, table.step(call)[0]]
    return turns[:-1]


def task(chance):
    """The context has another layout's states and calls."""
    shown, (cube, goal) = layout(chance), layout(chance)
    lines = [RULES, "A demonstration:", *scripted_turns(*shown), "", "Your turn:"]
    return {"prompt": "\n".join(lines), "cube": cube, "goal": goal}


def chat(row):
    turns = scripted_turns(row["cube"], row["goal"])
    turns[0] = f"{row['prompt']}\n\n{turns[0]}"
    roles = ["user", "assistant"]
    return {"messages": [{"role": roles[n % 2], "content": text} for n, text in enumerate(turns)]}


def demonstration(cube, goal, chance):
    """Five noisy chunks of 8 steps, each a position, a quaternion and the gripper."""
    above = np.array([0, 0, chance.uniform(0.05, 0.15)])
    stops = [HOME, cube + above, cube, cube + above, goal + above, goal]
    turns = Rotation.from_euler("z", chance.normal(0, 0.5, (6, 1))) * Rotation.from_quat(DOWN)
    poses = np.hstack([stops, turns.as_quat()])
    path = np.concatenate([path_between(*poses[n : n + 2], 9)[1:] for n in range(5)])
    path[:, :3] += chance.normal(0, 0.003, (40, 3))
    return np.column_stack([path, (np.arange(40) >= 15) & (np.arange(40) < 39)])


def replay(cube, goal, actions):
    table = Table()
    table.place(cube, goal)
    for action in np.array(actions):
        table.move(action[:7])
        table.grip(action[7] > 0.5)
    return bool(table.is_solved())


def write(folder, tasks=100, episodes=400):
    chance, steps = np.random.default_rng(0), []
    for episode in range(episodes):
        cube, goal = layout(chance)
        state = HOME
        for action in demonstration(cube, goal, chance).round(4).tolist():
            row = {"episode_index": episode, "task": "Put the cube on the goal."}
            steps.append(row | {"observation.state": state + cube + goal, "action": action})
            state = action[:3]
    files = {"picks.jsonl": [task(chance) for _ in range(tasks)], "demos.jsonl": steps}
    files["chats.jsonl"] = [chat(task(chance)) for _ in range(tasks)]
    for name, rows in files.items():
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    write(Path())
