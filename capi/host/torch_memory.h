/* Keeps torch's large buffers between calls. See torch_memory.c. */
#pragma once

/* Gives back all that is kept. */
void torch_memory_trim(void);
