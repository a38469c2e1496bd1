"""What an agent remembers: the thread's conversation, its own notes, and earlier threads."""
