/* Functions that park a thread, with the names of the real ones. */
#include <pthread.h>
#include <unistd.h>

static void park(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&mutex);
    for (;;) pthread_cond_wait(&never, &mutex);
}

void cudaStreamSynchronize(void) { park(); }

void decode_image(void) { park(); }

static void *progress_loop(void *unused) {
    for (;;) pause();
}

void with_a_thread(void) {
    pthread_t thread;
    pthread_create(&thread, 0, progress_loop, 0);
    pthread_setname_np(thread, "progress");
    decode_image();
}

/* The parent of vfork() sleeps uninterruptibly until its child ends. */
void in_d_state(void) {
    if (!vfork()) {
        pause();
        _exit(0);
    }
}
