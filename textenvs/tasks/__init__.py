"""The tasks that need no sandbox, by name. Each module loads when its task is first made."""

TASKS = {
    "Reverse": "textenvs.tasks.digits:Reverse",
    "Sort": "textenvs.tasks.digits:Sort",
    "Brackets": "textenvs.tasks.brackets:Brackets",
    "Recall": "textenvs.tasks.recall:Recall",
    "Sentiment": "textenvs.tasks.sentiment:Sentiment",
    "ToolChoice": "textenvs.tasks.tool_choice:ToolChoice",
    "Arithmetic": "textenvs.tasks.arithmetic:Arithmetic",
    "Countdown": "textenvs.tasks.countdown:Countdown",
    "Steps": "textenvs.tasks.steps:Steps",
    "Constraints": "textenvs.tasks.constraints:Constraints",
    "Dataset": "textenvs.tasks.dataset:Dataset",
    "ReasoningGym": "textenvs.tasks.reasoning_gym:ReasoningGym",
    "GuessNumber": "textenvs.tasks.guess_number:GuessNumber",
    "Mastermind": "textenvs.tasks.mastermind:Mastermind",
    "Maze": "textenvs.tasks.maze:Maze",
    "Search": "textenvs.tasks.search:Search",
}
TOKEN_TASKS = ("Reverse", "Sort", "Brackets", "Recall")
