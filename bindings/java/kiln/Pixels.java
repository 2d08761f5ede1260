package kiln;

import java.nio.ByteBuffer;

/**
 * A picture in a direct buffer, with 1 to 4 channels: gray, gray and alpha, RGB or RGBA. Alpha is not premultiplied.
 */
public final class Pixels {
    final ByteBuffer memory;
    private final int width, height, channels, rowBytes;
    private final Type type;

    /** 8-bit pixels with no gap between rows, from the buffer's position on. Nothing is copied. */
    public Pixels(ByteBuffer buffer, int width, int height, int channels) {
        this(buffer, width, height, channels, Type.UINT8, 0);
    }

    /** {@code type} is UINT8 or UINT16. {@code rowBytes} is from one row to the next; 0 if there is no gap. */
    public Pixels(ByteBuffer buffer, int width, int height, int channels, Type type, int rowBytes) {
        if (width < 1 || height < 1) throw KilnException.invalid("the picture is empty");
        if (channels < 1 || channels > 4 || (type != Type.UINT8 && type != Type.UINT16))
            throw KilnException.invalid("pixels have 1 to 4 channels of UINT8 or UINT16");
        memory = Buffers.remainderOf(buffer, type);
        long row = (long)width * channels * type.getSize(), step = rowBytes == 0 ? row : rowBytes;
        if (step < row) throw KilnException.invalid("the rows overlap");
        if (row > memory.capacity() || (height - 1) * step + row > memory.capacity())
            throw KilnException.invalid(memory.capacity() + " bytes are too few for " + width + "x" + height);
        this.width = width;
        this.height = height;
        this.channels = channels;
        this.type = type;
        this.rowBytes = (int)step;
    }

    public ByteBuffer getBuffer() { return Buffers.viewOf(memory); }

    public int getWidth() { return width; }

    public int getHeight() { return height; }

    public int getChannels() { return channels; }

    public Type getType() { return type; }

    public int getRowBytes() { return rowBytes; }

    int[] form() { return new int[] {width, height, channels, type.number, rowBytes}; }
}
