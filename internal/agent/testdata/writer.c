// This writes to a record stream from several threads: writer THREADS MESSAGES.
//
// Each message is a notice that holds its thread's number, its own number, and then as many x as
// that number modulo 1,000. The program prints how many found no room.
#define _GNU_SOURCE
#include "../c/settings.c"
#include "../c/stream.c"
#include "../c/thread.c"

static int messages;
static _Atomic int refused;

static void *write_all(void *thread) {
	for (int i = 0; i < messages; i++) {
		char text[1100];
		int length = sprintf(text, "%d %d ", (int)(intptr_t)thread, i);
		memset(text + length, 'x', i % 1000);
		if (!wavecount_connect() || !wavecount_send(WAVECOUNT_NOTICE, text, length + i % 1000))
			refused++;
		sched_yield();
	}
	return NULL;
}

int main(int count, char **arguments) {
	pthread_t threads[64];
	if (count != 3)
		return 2;
	messages = atoi(arguments[2]);
	for (intptr_t i = 0; i < atoi(arguments[1]); i++)
		pthread_create(&threads[i], NULL, write_all, (void *)i);
	for (int i = 0; i < atoi(arguments[1]); i++)
		pthread_join(threads[i], NULL);
	printf("%d", refused);
	return 0;
}
