/*
 * The relay: the interpreter of every model and agent file.
 *
 * It runs in the caller's process, sends its command line to a service, and then does what that
 * service says: print this, read that, exit so. It decides nothing. What it may reveal is listed in
 * the executed file, which fs/generated.py writes. The other end is service/relay_server.py.
 *
 * A frame is one letter, a four-byte big-endian length, and the data. abi/relay_frames.py describes
 * each letter.
 */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <termios.h>
#include <unistd.h>

enum kind {
    HELLO = 0xc0,
    DATA = 'd',
    FAILED = '!',
    STDOUT = 'o',
    STDERR = 'e',
    STATUS = 's',
    EXIT = 'x',
    READ_STDIN = 'i',
    READ_FILE = 'f',
    ASK = 'a',
    REDIRECT = 'r',
    OPEN_REPL = 'c',
};

enum {
    HEAD_BYTES = 5,
    CHUNK_BYTES = 1 << 16,
    MAX_INPUT_BYTES = 16 << 20,
    MAX_FRAME_BYTES = 1 << 30,
    MAX_STATUS_WIDTH = 40,
    PATIENCE_MS = 2000,
    FOREGROUND_POLL_MS = 200,
    CONNECT_TRIES = 500,
    CONNECT_PAUSE_MS = 10,
};

/* Bytes that are always followed by a zero, so that they can be used as a string. */
struct buffer {
    char *bytes;
    size_t size, capacity;
};

/* The executed file, with a zero in place of each newline. */
static struct buffer script;
/* The caller's command line, starting with the file's name. */
static char **words;
/* The signal handler reads these two. */
static volatile sig_atomic_t server = -1, status_width;

/* The cursor stays before the status, so that other programs' output replaces it too. */
static bool draw_status(const char *text, size_t width)
{
    char line[2 * MAX_STATUS_WIDTH];
    text ? memcpy(line, text, width) : memset(line, ' ', width);
    memset(line + width, '\b', width);
    return write(STDERR_FILENO, line, 2 * width) > 0;
}

static void erase_status(void)
{
    if (status_width && draw_status(NULL, (size_t)status_width))
        status_width = 0;
}

__attribute__((format(printf, 2, 3))) static _Noreturn void die(int status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    erase_status();
    vdprintf(STDERR_FILENO, format, arguments);
    va_end(arguments);
    _exit(status);
}

static bool wait_for(int fd, short event, int milliseconds)
{
    return poll(&(struct pollfd){.fd = fd, .events = event}, 1, milliseconds) > 0;
}

/* Give the service a moment to cancel the work, so that it has stopped when we exit. */
static _Noreturn void interrupt(int signal_number)
{
    char ignored[4096];
    int fd = server;
    (void)signal_number;
    server = -1; /* A second Ctrl-C does not wait. */
    erase_status();
    if (fd >= 0 && shutdown(fd, SHUT_WR) == 0)
        while (wait_for(fd, POLLIN, PATIENCE_MS) && read(fd, ignored, sizeof ignored) > 0)
            continue;
    _exit(130);
}

static void reserve(struct buffer *buffer, size_t more)
{
    if (buffer->size + more >= buffer->capacity) {
        buffer->capacity = 2 * buffer->size + more + 1;
        if (!(buffer->bytes = realloc(buffer->bytes, buffer->capacity)))
            die(1, "out of memory\n");
    }
    buffer->bytes[buffer->size] = '\0';
}

static void append(struct buffer *buffer, const char *text, char separator)
{
    size_t size = strlen(text);
    reserve(buffer, size + 1);
    memcpy(buffer->bytes + buffer->size, text, size);
    buffer->size += size;
    buffer->bytes[buffer->size++] = separator;
    buffer->bytes[buffer->size] = '\0';
}

/* Read once, and return what read() does. The caller may have left `fd` non-blocking. */
static ssize_t read_some(int fd, struct buffer *buffer, size_t at_most)
{
    ssize_t count;
    reserve(buffer, at_most);
    while ((count = read(fd, buffer->bytes + buffer->size, at_most)) < 0 && errno == EAGAIN)
        wait_for(fd, POLLIN, -1);
    buffer->size += count > 0 ? (size_t)count : 0;
    buffer->bytes[buffer->size] = '\0';
    return count;
}

/* Read to the end, or to just past the limit so that the service can refuse the input. */
static int read_all(int fd, struct buffer *buffer)
{
    ssize_t count;
    while ((count = read_some(fd, buffer, CHUNK_BYTES)) > 0 && buffer->size <= MAX_INPUT_BYTES)
        continue;
    return count < 0 ? errno : 0;
}

/* Like the other functions here that return an int, this returns 0 or an errno. */
static int read_path(const char *path, struct buffer *buffer)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return errno;
    int error = read_all(fd, buffer);
    close(fd);
    return error;
}

static int write_all(int fd, const char *bytes, size_t size)
{
    while (size > 0) {
        ssize_t count = write(fd, bytes, size);
        if (count >= 0)
            bytes += count, size -= (size_t)count;
        else if (errno == EAGAIN)
            wait_for(fd, POLLOUT, -1);
        else
            return errno;
    }
    return 0;
}

static void load_script(const char *path)
{
    int error = read_path(path, &script);
    if (error)
        die(126, "cannot read %s: %s\n", path, strerror(error));
    for (size_t at = 0; at < script.size; at++)
        if (script.bytes[at] == '\n')
            script.bytes[at] = '\0';
}

/* Return the rest of the script's line that starts with `key`, or "". */
static char *setting(const char *key)
{
    char *end = script.bytes + script.size;
    for (char *line = script.bytes; line < end; line += strlen(line) + 1)
        if (strncmp(line, key, strlen(key)) == 0)
            return line + strlen(key);
    return end;
}

/* Whether the first of these patterns to match `text` has no `!` before it. They are words. */
static bool is_listed(const char *patterns, const char *text, int flags)
{
    char pattern[64];
    for (int used; sscanf(patterns, "%63s%n", pattern, &used) == 1; patterns += used)
        if (fnmatch(pattern + (*pattern == '!'), text, flags) == 0)
            return *pattern != '!';
    return false;
}

static _Noreturn void die_unanswered(void)
{
    die(69, "the service behind %s is not answering\nlook for the cause: ctx doctor\n",
        setting("object "));
}

/* A dispatcher does not read what we send. This name tells it to refuse us in frames. */
static void name_socket(int fd)
{
    struct sockaddr_un own = {.sun_family = AF_UNIX};
    unsigned long long number = 0;
    if (getrandom(&number, sizeof number, GRND_NONBLOCK) > 0) {
        int size = sprintf(own.sun_path + 1, "cortexfs-relay/%llx", number);
        (void)bind(fd, (struct sockaddr *)&own, (socklen_t)(sizeof own.sun_family + 1 + size));
    }
}

static int try_connecting(int fd, const char *path)
{
    /* An address holds only 107 bytes, so reach the socket through a descriptor. */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int handle = open(path, O_PATH | O_CLOEXEC);
    if (handle < 0)
        return errno;
    sprintf(address.sun_path, "/proc/self/fd/%d", handle);
    int error = connect(fd, (struct sockaddr *)&address, sizeof address) ? errno : 0;
    close(handle);
    return error;
}

static void connect_to(const char *path)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), error;
    name_socket(fd);
    for (int tries = 1; (error = try_connecting(fd, path)); tries++) {
        if (error == EACCES || error == EPERM)
            die(13, "%s belongs to another user's instance\nstart your own: ctx up\n",
                setting("object "));
        /* The socket of a new object may not exist yet. */
        if (tries == CONNECT_TRIES || (error != ENOENT && error != ECONNREFUSED))
            die_unanswered();
        poll(NULL, 0, CONNECT_PAUSE_MS);
    }
    server = fd;
}

/* A failure is ignored here, since the next read reports why the service has gone. */
static void send_frame(enum kind kind, const char *bytes, size_t size)
{
    unsigned char head[HEAD_BYTES] = {kind, size >> 24, size >> 16, size >> 8, size};
    struct iovec parts[] = {{head, sizeof head}, {(char *)bytes, size}};
    ssize_t sent = sendmsg(server, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0);
    if (sent >= HEAD_BYTES && (size_t)sent < HEAD_BYTES + size)
        write_all(server, bytes + sent - HEAD_BYTES, HEAD_BYTES + size - (size_t)sent);
}

static void append_variables(struct buffer *hello)
{
    const char *patterns = setting("variables ");
    for (char **entry = environ; *patterns && *entry; entry++) {
        char *name = strndup(*entry, strcspn(*entry, "="));
        if (name && !strchr(*entry, '\n') && is_listed(patterns, name, FNM_CASEFOLD))
            append(hello, *entry, '\n');
        free(name);
    }
    append(hello, "", '\0');
}

static void send_hello(void)
{
    struct buffer hello = {0};
    struct stat input;
    char streams[5] = "", *next = streams, *directory = getcwd(NULL, 0);
    for (int fd = 0; fd < 3; fd++)
        if (isatty(fd))
            *next++ = (char)('0' + fd);
    if (fstat(STDIN_FILENO, &input) == 0 && input.st_rdev == makedev(1, 3))
        *next = 'n';
    append(&hello, setting("object "), '\0');
    append(&hello, directory ? directory : "", '\0');
    append(&hello, streams, '\0');
    append_variables(&hello);
    for (char **word = words; *word; word++)
        append(&hello, *word, '\0');
    send_frame(HELLO, hello.bytes, hello.size - 1);
    free(hello.bytes);
    free(directory);
}

static void receive(struct buffer *buffer, size_t size)
{
    /* Only errors are asked of standard output: its closing cancels the work at once. */
    struct pollfd watched[] = {{server, POLLIN, 0}, {STDOUT_FILENO, 0, 0}};
    buffer->size = 0;
    reserve(buffer, size);
    while (buffer->size < size) {
        if (poll(watched, 2, -1) > 0 && watched[1].revents)
            interrupt(0);
        if (read_some(server, buffer, size - buffer->size) <= 0)
            die_unanswered();
    }
}

static enum kind receive_frame(struct buffer *frame)
{
    receive(frame, HEAD_BYTES);
    const unsigned char *head = (unsigned char *)frame->bytes;
    enum kind kind = head[0];
    uint32_t size = (uint32_t)head[1] << 24 | head[2] << 16 | head[3] << 8 | head[4];
    if (size > MAX_FRAME_BYTES)
        die_unanswered();
    receive(frame, size);
    return kind;
}

static void print(int fd, const struct buffer *text)
{
    int error = write_all(fd, text->bytes, text->size);
    if (error == EPIPE)
        interrupt(0);
    if (error)
        die(1, "cannot write the answer: %s\n", strerror(error));
}

/* A job in the background must not draw over what the user is typing. */
static void show_status(const struct buffer *text)
{
    bool is_ours = tcgetpgrp(STDERR_FILENO) == getpgrp();
    if (is_ours && text->size <= MAX_STATUS_WIDTH && draw_status(text->bytes, text->size))
        status_width = (sig_atomic_t)text->size;
}

static int read_stdin(struct buffer *answer)
{
    if (isatty(STDERR_FILENO) && !wait_for(STDIN_FILENO, POLLIN, PATIENCE_MS))
        dprintf(STDERR_FILENO, "waiting for the end of standard input (-n skips it)\n");
    int error = read_all(STDIN_FILENO, answer);
    return error == EBADF ? 0 : error;
}

/* Whether `word` is a flag that takes a file, or one joined to `path` as in -aFILE or -a=FILE. */
static bool names_file(const char *word, const char *next, const char *path)
{
    const char *flags = setting("file-flags ");
    size_t size = strlen(word), tail = strlen(path);
    char flag[32];
    if (next && strcmp(next, path) == 0 && is_listed(flags, word, 0))
        return true;
    if (size <= tail || size - tail >= sizeof flag || strcmp(word + size - tail, path) != 0)
        return false;
    size -= tail + (word[size - tail - 1] == '=');
    memcpy(flag, word, size);
    flag[size] = '\0';
    return is_listed(flags, flag, 0);
}

/* The service may run as another user, so it gets only a file that the command line names. */
static int read_file(const char *path, struct buffer *answer)
{
    for (char **word = words + 1; *word && strcmp(*word, "--") != 0; word++)
        if (names_file(word[0], word[1], path))
            return read_path(path, answer);
    return EACCES;
}

/* A job in the background would be stopped if it used the terminal. So it waits for `fg`, or for
 * an answer from another terminal, after which the service speaks. */
static bool wait_for_foreground(int terminal)
{
    pid_t owner;
    while ((owner = tcgetpgrp(terminal)) > 0 && owner != getpgrp())
        if (wait_for(server, POLLIN, FOREGROUND_POLL_MS))
            return false;
    return true;
}

static int ask(const struct buffer *question, struct buffer *answer)
{
    int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    if (terminal < 0)
        return errno;
    if (!wait_for_foreground(terminal)) {
        close(terminal);
        return 0;
    }
    struct pollfd watched[] = {{terminal, POLLIN, 0}, {server, POLLIN, 0}};
    tcflush(terminal, TCIFLUSH); /* What was typed before the question is no answer to it. */
    int error = write_all(terminal, question->bytes, question->size);
    if (!error && poll(watched, 2, -1) > 0) {
        if (!watched[0].revents) /* The service spoke first, so it no longer wants the answer. */
            error = write_all(terminal, "\n", 1);
        else if (read_some(terminal, answer, 4096) < 0)
            error = errno;
    }
    close(terminal);
    return error;
}

static void answer_request(enum kind kind, const struct buffer *request)
{
    struct buffer answer = {0};
    char number[16];
    int error = kind == READ_STDIN  ? read_stdin(&answer)
                : kind == READ_FILE ? read_file(request->bytes, &answer)
                                    : ask(request, &answer);
    if (error)
        send_frame(FAILED, number, (size_t)sprintf(number, "%d", error));
    else
        send_frame(DATA, answer.bytes, answer.size);
    free(answer.bytes);
}

static _Noreturn void open_repl(int count)
{
    char **command = calloc((size_t)count + 3, sizeof *command);
    if (command) {
        command[0] = setting("ctx ");
        command[1] = "repl";
        command[2] = setting("object ");
        memcpy(command + 3, words + 1, (size_t)count * sizeof *command);
        execv(command[0], command);
    }
    die(126, "cannot run %s: %s\n", setting("ctx "), strerror(errno));
}

int main(int argc, char **argv)
{
    struct sigaction on_interrupt = {.sa_handler = interrupt, .sa_flags = SA_NODEFER}, before;
    struct buffer frame = {0};
    int spare;

    if (argc < 2)
        die(2, "this program is the interpreter of CortexFS's model and agent files; run those\n");
    words = argv + 1;
    /* A closed standard descriptor must not be taken by our socket. */
    while ((spare = open("/dev/null", O_RDWR)) >= 0 && spare < 3)
        continue;
    close(spare);
    signal(SIGPIPE, SIG_IGN);
    if (sigaction(SIGINT, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
        sigaction(SIGINT, &on_interrupt, NULL);

    load_script(argv[1]);
    if (!*setting("socket "))
        die(126, "%s is not a model or agent file of CortexFS\n", argv[1]);
    connect_to(setting("socket "));
    send_hello();
    for (;;) {
        enum kind kind = receive_frame(&frame);
        erase_status();
        switch (kind) {
        case STDOUT:
        case STDERR:
            print(kind == STDOUT ? STDOUT_FILENO : STDERR_FILENO, &frame);
            break;
        case STATUS:
            show_status(&frame);
            break;
        case READ_STDIN:
        case READ_FILE:
        case ASK:
            answer_request(kind, &frame);
            break;
        case REDIRECT:
            /* Another user's agent could name any socket that the caller may use. */
            if (strcmp(setting("# cortexfs.object="), "model") != 0)
                die_unanswered();
            close(server);
            server = -1;
            connect_to(frame.bytes);
            send_hello();
            break;
        case OPEN_REPL:
            open_repl(argc - 1);
        case EXIT:
            _exit((unsigned char)frame.bytes[0]);
        default:
            die_unanswered();
        }
    }
}
