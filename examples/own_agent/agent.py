"""An agent that knows nothing of etude. It has a model pick the sum, and works that out itself.

python ../tool_use/make_tasks.py
etude eval sums.jsonl --agent agent.py:solve --limit 100
etude train sums.jsonl --agent agent.py:solve --max-tokens 4 --steps 10 --holdout 100
"""

import openai

client = openai.OpenAI()


def solve(question: str) -> str:
    asked = f"{question}\n\nTo solve this, do I add, subtract or multiply? Reply with one word."
    messages = [{"role": "user", "content": asked}]
    for _ in range(2):
        reply = client.chat.completions.create(model="any", messages=messages).choices[0].message
        a, b = (
            int(word) for word in (word.strip(".,?") for word in question.split()) if word.isdigit()
        )
        for name, result in {"add": a + b, "subtract": a - b, "multiply": a * b}.items():
            if name in (reply.content or "").lower():
                return str(result)
        messages += [reply, {"role": "user", "content": "Say only Add, Subtract or Multiply."}]
    return "No answer."
